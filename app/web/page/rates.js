// Turns the totals of successive answers from /engine into recent rates.

const SPAN_SECONDS = 2;

// The growth of one total over that of another. Only answers in which `pace` has moved count, so
// the value holds through a slow token or an idle hour.
class Ratio {
  #samples = [];

  constructor(top, bottom, pace) {
    Object.assign(this, { top, bottom, pace });
  }

  // NaN until there is something to divide.
  update(state) {
    const samples = this.#samples;
    const { [this.top]: top, [this.bottom]: bottom, [this.pace]: pace, clock } = state;
    if (top < samples.at(-1)?.top) samples.length = 0; // the server has restarted
    if (pace !== samples.at(-1)?.pace) samples.push({ top, bottom, pace, clock });
    const last = samples.at(-1);
    while (samples.length > 2 && samples[1].clock <= last.clock - SPAN_SECONDS) samples.shift();
    const fromStart = samples.length === 1 && this.bottom !== "clock";
    const first = fromStart ? { top: 0, bottom: 0 } : samples[0];
    return (last.top - first.top) / (last.bottom - first.bottom);
  }
}

export class Rates {
  #write = new Ratio("written_tokens", "write_seconds", "written_tokens");
  #read = new Ratio("read_tokens", "read_seconds", "read_tokens");
  #hits = new Ratio("expert_hits", "expert_lookups", "expert_lookups");
  #disk = new Ratio("disk_bytes", "clock", "clock");
  #unread = 0;
  #toRead = 0; // all that has joined since there was last nothing to read

  update(state) {
    const unread = state.unread_tokens;
    this.#toRead = unread ? this.#toRead + Math.max(0, unread - this.#unread) : 0;
    this.#unread = unread;
    return {
      writeSpeed: this.#write.update(state),
      readSpeed: this.#read.update(state),
      hitRate: this.#hits.update(state),
      diskRate: this.#disk.update(state),
      promptShare: 1 - unread / this.#toRead,
    };
  }
}
