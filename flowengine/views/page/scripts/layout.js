// Places the steps of a graph in columns, left to right.

const GAP = { x: 30, y: 14, lane: 2 };

/** Each box's column: one past the furthest box that it needs. */
function assignColumns(boxes) {
  const waiting = new Map(boxes.map((box) => [box, box.needs.length]));
  const ready = boxes.filter((box) => !box.needs.length);
  for (const box of boxes) box.column = 0;
  for (const box of ready) {
    for (const follower of boxes.filter((other) => other.needs.includes(box))) {
      follower.column = Math.max(follower.column, box.column + 1);
      waiting.set(follower, waiting.get(follower) - 1);
      if (!waiting.get(follower)) ready.push(follower);
    }
  }
}

/** An edge that skips a column gets a lane in it, so that it passes behind no box. */
function withLanes(boxes) {
  const columns = Array.from({ length: largest(boxes.map((box) => box.column)) + 1 }, () => []);
  for (const box of boxes) {
    box.lanes = [];
    columns[box.column].push(box);
  }
  for (const box of boxes) {
    box.from = box.needs.map((source) => {
      let last = source;
      for (let column = source.column + 1; column < box.column; column++) {
        if (!source.lanes[column]) {
          source.lanes[column] = { isLane: true, width: 0, height: GAP.lane, from: [last] };
          columns[column].push(source.lanes[column]);
        }
        last = source.lanes[column];
      }
      return last;
    });
  }
  return columns;
}

/** Sets `x` and `y` on boxes that have `width`, `height` and `needs`. Gives the size and edges. */
function layOut(boxes) {
  assignColumns(boxes);
  const columns = withLanes(boxes);
  const heightOf = (column) => sum(column.map((box) => box.height + GAP.y)) - GAP.y;
  const middle = (box) => box.y + box.height / 2;
  const pull = (box) => sum(box.from.map(middle)) / (box.from.length || 1);
  const height = largest(columns.map(heightOf));
  const edges = [];
  let x = 0;
  for (const column of columns) {
    const width = largest(column.map((box) => box.width));
    const hasFrame = column.some((box) => box.inner);
    let y = (height - heightOf(column)) / 2;
    for (const box of column.sort((a, b) => pull(a) - pull(b))) {
      if (!box.isLane && !hasFrame) box.width = width;
      Object.assign(box, { x: x + (width - box.width) / 2, y, exit: x + width });
      y += box.height + GAP.y;
      for (const source of box.from) {
        const [bend, y1, y2] = [(source.exit + x) / 2, middle(source), middle(box)];
        const curve = `C${bend} ${y1} ${bend} ${y2} ${x - 5} ${y2}H${box.x}`;
        const head = box.isLane ? "" : "m-5 -3.5l4.5 3.5l-4.5 3.5";
        edges.push(`M${source.x + source.width} ${y1}H${source.exit}${curve}${head}`);
      }
    }
    x += width + GAP.x;
  }
  return { width: x - GAP.x, height, edges };
}
