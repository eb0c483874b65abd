"""What `qfs info` says of a source, which needs no mount."""

import json

from support.mounting import run_qfs


def flags_for(options):
    return [word for option in options for word in ("-o", option)]


def describe(source, *options):
    return json.loads(run_qfs("info", "--json", source, *flags_for(options)).stdout)


def warnings_of(source, *options):
    return [(warning["code"], warning["message"]) for warning in describe(source, *options)["warnings"]]
