// The page makes nodes only this way, so no text is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

// Leaves equal text alone, so that a selection survives and nothing is announced again.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Says something to a screen reader.
export function announce(text) {
  byId("announcer").textContent = text;
}
