// Draws a grid of experts on a canvas, with a row for each layer.

const COLOURS = { d: "--on-disk", r: "--reading", m: "--in-memory", g: "--on-device" };
const MOST_HEIGHT = 420; // in CSS pixels, like the next
const MOST_CELL = 28;

// In device pixels. A layer with more experts than the canvas has pixels takes several lines.
function layOut(width, rows, columns) {
  const lines = Math.ceil(columns / width);
  const perLine = Math.ceil(columns / lines);
  const across = Math.min(width / perLine, MOST_CELL * devicePixelRatio);
  const tallest = Math.max(across, 8 * devicePixelRatio);
  const fitting = (MOST_HEIGHT * devicePixelRatio) / (rows * lines);
  const down = Math.max(1, Math.floor(Math.min(tallest, fitting)));
  const gapFor = (pitch) => (pitch < 4 ? 0 : Math.round(Math.min(pitch / 6, 2 * devicePixelRatio)));
  const [gapX, gapY] = [gapFor(across), gapFor(down)];
  const rowHeight = lines * down + (lines > 1 && !gapY ? 1 : 0);
  return { perLine, across, down, gapX, gapY, rowHeight };
}

export class ExpertMap {
  #canvas;
  #grid = null; // places, uses and reads, as /engine spells them
  #earlierReads = null;
  #layout;
  #drawn = []; // [row][column]: what each cell shows, so that only changes are drawn

  constructor(canvas) {
    this.#canvas = canvas;
    const redraw = () => {
      this.#drawn = [];
      this.#draw();
    };
    new ResizeObserver(() => requestAnimationFrame(redraw)).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  }

  show(grid) {
    const shapeOf = (some) => `${some?.places.length} ${some?.places[0].length}`;
    const isAlike = shapeOf(grid) === shapeOf(this.#grid);
    if (!isAlike) this.#drawn = [];
    this.#earlierReads = (isAlike ? this.#grid : grid).reads;
    this.#grid = grid;
    this.#draw();
  }

  // The cell under a pointer event, or null.
  cellAt({ offsetX, offsetY }) {
    const { perLine, across, down, rowHeight } = this.#layout;
    const [x, y] = [offsetX * devicePixelRatio, offsetY * devicePixelRatio];
    const row = Math.floor(y / rowHeight);
    const column = Math.floor((y % rowHeight) / down) * perLine + Math.floor(x / across);
    const place = this.#grid.places[row]?.[column];
    return place in COLOURS ? { row, column, place } : null;
  }

  #draw() {
    const canvas = this.#canvas;
    if (!this.#grid || !canvas.clientWidth) return;
    const { places, uses, reads } = this.#grid;
    if (!this.#drawn.length) {
      canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
      this.#layout = layOut(canvas.width, places.length, places[0].length);
      canvas.height = places.length * this.#layout.rowHeight;
      this.#drawn = places.map(() => []);
    }
    const style = getComputedStyle(canvas);
    const names = Object.entries({ ...COLOURS, used: "--used" });
    const palette = Object.fromEntries(names.map(([k, name]) => [k, style.getPropertyValue(name)]));
    const pen = canvas.getContext("2d");
    this.#drawn.forEach((drawn, row) => {
      for (let column = 0; column < places[row].length; column++) {
        const place = places[row][column];
        const use = "mg".includes(place) ? Number(uses?.[row][column] ?? 0) : 0;
        const justRead = reads?.[row][column] !== this.#earlierReads?.[row][column];
        const look = place + use + justRead;
        if (place in COLOURS && look !== drawn[column])
          this.#drawCell(pen, palette, { row, column, place, use, justRead });
        drawn[column] = look;
      }
    });
  }

  #drawCell(pen, palette, { row, column, place, use, justRead }) {
    const { perLine, across, down, gapX, gapY, rowHeight } = this.#layout;
    const x = Math.round((column % perLine) * across);
    const y = row * rowHeight + Math.floor(column / perLine) * down;
    const width = Math.round(((column % perLine) + 1) * across) - x - gapX;
    const height = down - gapY;
    const fill = (colour, opacity, inset = 0) => {
      pen.fillStyle = colour;
      pen.globalAlpha = opacity;
      pen.fillRect(x + inset, y + inset, width - 2 * inset, height - 2 * inset);
    };
    fill(palette[place], 1);
    if (use) fill(palette.used, (use / 9) ** 2);
    if (justRead) fill(palette.r, 1, Math.floor(Math.min(width, height) / 3));
  }
}
