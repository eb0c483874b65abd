// Finds a place for the label of each point of a chart. A label covers no point, no other label and no leader line.
// Either its own point is clearly the nearest to it, or a leader line joins the two.
//
// A point is {x, y}, a box is {left, top, right, bottom}, and a segment is a pair of points.

const LABEL_HEIGHT = 15;
const POINT_RADIUS = 5;
const BESIDE = POINT_RADIUS + 4; // the distance of a label that needs no leader line
const ROOMY = 26; // the distance from other points at which a label cannot be taken for theirs
const DISTANCES = [BESIDE, 20, 30, 44, 60, 80, 105, 135, 170];
const DIRECTIONS = 24;

// A place costs the label's distance from its point in pixels, plus these penalties.
const PENALTY = {
  coversSegment: 25,
  leaderCrossesLeader: 60,
  leaderCrossesPoint: 200,
  shorterText: 500,
  noLabel: 10000,
};

const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
const nearestIn = (box, { x, y }) => ({ x: clamp(x, box.left, box.right), y: clamp(y, box.top, box.bottom) });
const distanceTo = (box, point) => distance(nearestIn(box, point), point);
const isInside = (box, area) =>
  box.left >= area.left && box.right <= area.right && box.top >= area.top && box.bottom <= area.bottom;
const areClose = (a, b) => a.left < b.right + 6 && b.left < a.right + 6 && a.top < b.bottom + 1 && b.top < a.bottom + 1;

// Gives points along a segment, close enough together that no label or point fits between two of them.
function along([from, to]) {
  const steps = Math.max(Math.ceil(distance(from, to) / 2), 1);
  return Array.from({ length: steps + 1 }, (_, i) => ({
    x: from.x + ((to.x - from.x) * i) / steps,
    y: from.y + ((to.y - from.y) * i) / steps,
  }));
}

// Gives where a box of that length starts on one axis. `direction` is the cosine or the sine towards the box, which is
// centred on the point if that is nearly zero.
function startOfBox(at, reach, direction, length) {
  const side = Math.sign(Math.round(4 * direction));
  return at + reach * direction - (length * (1 - side)) / 2;
}

// Gives the box that lies in that direction from the point, with its nearest edge or corner at that distance.
function boxAt(point, width, reach, angle) {
  const left = startOfBox(point.x, reach, Math.cos(angle), width);
  const top = startOfBox(point.y, reach, -Math.sin(angle), LABEL_HEIGHT);
  return { left, top, right: left + width, bottom: top + LABEL_HEIGHT };
}

// Gives {box, leader, trail, cost}, or null if the label cannot stand there. `trail` is the points along the leader.
function tryPlace(point, box, reach, { area, others, placed, lines }) {
  if (!isInside(box, area)) return null;
  if (placed.some((other) => areClose(box, other.box))) return null;
  const clearance = Math.min(...others.map((other) => distanceTo(box, other)));
  if (clearance < BESIDE) return null;
  const covers = (spot) => distanceTo(box, spot) < 2;
  if (placed.some((other) => other.trail.some(covers))) return null;
  let cost = reach + (lines.some(covers) ? PENALTY.coversSegment : 0);
  if (reach === BESIDE) {
    // A reader takes a label for the point that is level with it, even if another is nearer.
    const isLevel = point.y > box.top && point.y < box.bottom;
    const neededClearance = isLevel ? ROOMY : 2 * ROOMY;
    return clearance > neededClearance ? { box, leader: null, trail: [], cost } : null;
  }

  const leader = [point, nearestIn(box, point)];
  const trail = along(leader);
  if (placed.some((other) => trail.some((spot) => distanceTo(other.box, spot) < 2))) return null;
  const outside = trail.filter((spot) => distance(spot, point) > POINT_RADIUS + 2);
  const crossed = others.filter((other) => outside.some((spot) => distance(spot, other) < POINT_RADIUS + 2));
  // A line from the middle of a clump has to pass its neighbours, but it may pass no other point.
  if (crossed.some((other) => distance(other, point) > 4 * POINT_RADIUS)) return null;
  if (crossed.length) cost += PENALTY.leaderCrossesPoint;
  const touchesLeader = (spot) => outside.some((own) => distance(own, spot) < 2);
  if (placed.some((other) => other.trail.some(touchesLeader))) cost += PENALTY.leaderCrossesLeader;
  cost += 3 * Math.max(ROOMY - clearance, 0);
  return { box, leader, trail, cost };
}

function bestPlace(point, width, surroundings) {
  let best = null;
  for (const reach of DISTANCES) {
    if (best && best.cost <= reach) break;
    for (let turn = 0; turn < DIRECTIONS; turn++) {
      const angle = (2 * Math.PI * turn) / DIRECTIONS;
      const place = tryPlace(point, boxAt(point, width, reach, angle), reach, surroundings);
      if (!place) continue;
      // A label reads best level with its point.
      place.cost += 4 * Math.abs(Math.sin(angle));
      if (!best || place.cost < best.cost) best = place;
    }
  }
  return best;
}

function placeInOrder(points, area, lines) {
  const placed = [];
  for (const point of points) {
    const others = points.filter((other) => other !== point);
    for (const words of point.texts) {
      const place = bestPlace(point, widthOf(words, 12), { area, others, placed, lines });
      if (!place) continue;
      placed.push({ point, words, ...place });
      break;
    }
  }
  return placed;
}

// Each point has `texts`, from the fullest to the shortest. Gives {point, words, box, leader} for each that found room.
// Labels keep off the `segments` where they can.
function placeLabels(points, area, segments) {
  const lines = segments.flatMap(along);
  const crowding = (point) => points.filter((other) => distance(point, other) < 40).length;
  // The points that have the least room choose first. In each further attempt, those that fared worst do.
  const order = [...points].sort((a, b) => crowding(b) - crowding(a));
  let best = { total: Infinity };
  // With very many points, further attempts would take seconds and gain little.
  const attempts = points.length > 30 ? 1 : 6;
  for (let attempt = 0; attempt < attempts; attempt++) {
    const placed = placeInOrder(order, area, lines);
    const costs = new Map(points.map((point) => [point, PENALTY.noLabel]));
    for (const { point, words, cost } of placed)
      costs.set(point, cost + PENALTY.shorterText * point.texts.indexOf(words));
    const total = [...costs.values()].reduce((a, b) => a + b);
    if (total < best.total) best = { placed, total };
    order.sort((a, b) => costs.get(b) - costs.get(a));
  }
  return best.placed;
}
