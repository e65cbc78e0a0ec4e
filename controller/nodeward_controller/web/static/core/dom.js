// Views return descriptions made by `h`, and `render` brings the page in line with them. It changes only what differs,
// so that focus, selection and scrolling outlive an update. A string only ever becomes a text node or an attribute.

const SVG = "http://www.w3.org/2000/svg";
const rendered = new WeakMap();

/**
 * Describes an element: `h("a.button.small", { href }, "text", child, [more])`. The properties may be left out.
 * Beside attributes they take `key`, `onEVENT`, and `vars` for CSS variables. A real element can be a child.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const { key, ...props } = isProps(rest[0]) ? rest.shift() : {};
  if (classes.length) props.class = [...classes, props.class].filter(Boolean).join(" ");
  return new Description(tag || "div", key ?? selector, props, rest);
}

export function render(parent, ...children) {
  const wanted = children.flat(Infinity).filter((child) => child || child === 0);
  const spare = Map.groupBy([...parent.childNodes], identity);
  const nodes = wanted.map((child) => spare.get(identity(child))?.shift() ?? create(parent, child));
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    update(node, wanted[index]);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  });
}

class Description {
  constructor(tag, key, props, children) {
    Object.assign(this, { tag, identity: `${tag} ${key}`, props, children });
  }
}

const isProps = (value) => value?.constructor === Object;

function identity(thing) {
  if (thing instanceof Element) return rendered.get(thing)?.identity ?? thing;
  return thing instanceof Description ? thing.identity : "text";
}

function create(parent, child) {
  if (child instanceof Element) return child;
  if (!(child instanceof Description)) return document.createTextNode("");
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function update(node, child) {
  if (child instanceof Description) {
    const before = rendered.get(node)?.props ?? {};
    rendered.set(node, child);
    render(node, child.children); // first, as a select can only take the value of an option that it has
    for (const name of Object.keys({ ...before, ...child.props })) {
      if (before[name] !== child.props[name] || name === "value") set(node, name, child.props[name]);
    }
  } else if (node instanceof Text && node.data !== String(child)) {
    node.data = child;
  }
}

function set(element, name, value) {
  if (name === "vars") {
    for (const [variable, each] of Object.entries(value ?? {})) element.style.setProperty(`--${variable}`, each);
  } else if (name.startsWith("on") || name === "defaultValue" || (name === "value" && element.tagName !== "OPTION")) {
    if (element[name] !== value) element[name] = value ?? "";
  } else if (value === undefined || value === null || (value === false && !name.startsWith("aria-"))) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value);
  }
}
