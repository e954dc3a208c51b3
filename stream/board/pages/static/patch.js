// Changes only what differs, so that focus and a half-made choice survive.
export function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = wanted.nodeValue;
    return;
  }
  if (old.open) wanted.open = true; // the user has unfolded it
  for (const { name } of [...old.attributes]) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) old.setAttribute(name, value);
  const keyOf = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) spare.set(keyOf(node), [...(spare.get(keyOf(node)) ?? []), node]);
  const children = [...wanted.childNodes].map((node) => {
    const match = spare.get(keyOf(node))?.shift();
    if (match) patch(match, node);
    return match ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const node of children) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
}
