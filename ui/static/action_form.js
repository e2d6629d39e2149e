// A form for any normalised action schema. Each control is {node, read}; `read` gives its JSON value.
window.envlabActionForm = (root, submit) => {
  const make = (tag, properties = {}, ...children) => {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children);
    return node;
  };
  const button = (text, onclick) => make("button", {type: "button", onclick}, text);
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const isFixed = (schema) => schema.enum?.length === 1;
  const tagOf = (schema) => Object.keys(schema.properties ?? {}).find((name) => isFixed(schema.properties[name]));
  const select = (name, labels) => make("select", {ariaLabel: name}, ...labels.map((label) => make("option", {}, label)));

  function choice(schema, name) {
    const node = select(name, schema.enum.map(text));
    node.selectedIndex = Math.max(0, schema.enum.indexOf(schema.default));
    return {node, read: () => schema.enum[node.selectedIndex]};
  }

  function union(schema, name) {
    const tags = schema.anyOf.map(tagOf);
    const labels = schema.anyOf.map((variant, place) =>
      tags[place] ? text(variant.properties[tags[place]].enum[0]) : `${place + 1}: ${variant.type ?? "choice"}`);
    const picker = select(tags[0] ?? `${name} kind`, labels);
    const holder = make("div");
    let current;
    picker.onchange = () => {
      const variant = schema.anyOf[picker.selectedIndex];
      current = control(variant, name, tags[picker.selectedIndex]);
      holder.replaceChildren(make("small", {className: "quiet"}, variant.description ?? ""), current.node);
    };
    picker.onchange();
    return {node: make("div", {}, make("span", {className: "name"}, tags[0] ?? ""), picker, holder), read: () => current.read()};
  }

  function fields(schema, hiddenTag) {
    const entries = Object.entries(schema.properties).map(([name, field]) => {
      const inner = control(field, name);
      const needed = schema.required.includes(name);
      const used = make("input", {type: "checkbox", checked: needed, ariaLabel: `send ${name}`});
      inner.node.addEventListener("input", () => { used.checked = true; });
      const label = make("span", {className: "name"}, ...(needed ? [name] : [used, ` ${name} (optional)`]));
      const help = make("small", {className: "quiet"}, field.description ?? "");
      return {name, inner, used, node: make("div", {className: "field", hidden: name === hiddenTag}, label, inner.node, help)};
    });
    return {
      node: make("div", {className: "fields"}, ...entries.map((entry) => entry.node)),
      read: () => Object.fromEntries(entries.filter(({used}) => used.checked).map(({name, inner}) => [name, inner.read()])),
    };
  }

  function list(name, fewest, makeItem) {
    const items = new Set();
    const holder = make("div", {className: "fields"});
    const add = () => {
      const item = makeItem(items.size);
      const row = make("div", {className: "item"}, item.node, button("Remove", () => { items.delete(item); row.remove(); }));
      items.add(item);
      holder.append(row);
      holder.dispatchEvent(new Event("input", {bubbles: true}));
    };
    while (items.size < fewest) add();
    return {node: make("div", {}, holder, button(`Add to ${name}`, add)), read: () => [...items].map((item) => item.read())};
  }

  function freeObject(schema, name) {
    const pairs = list(name, 0, () => {
      const key = control({type: "string"}, `${name} key`);
      const value = control(schema.additionalProperties, `${name} value`);
      return {node: make("div", {}, key.node, value.node), read: () => [key.read(), value.read()]};
    });
    return {node: pairs.node, read: () => Object.fromEntries(pairs.read())};
  }

  function control(schema, name, hiddenTag) {
    if (schema.enum) return choice(schema, name);
    if (schema.anyOf) return union(schema, name);
    if (schema.type === "object") return schema.additionalProperties ? freeObject(schema, name) : fields(schema, hiddenTag);
    if (schema.type === "array") {
      return list(name, schema.minItems, (place) => control(schema.items ?? schema.prefixItems[place] ?? {}, `${name} item`));
    }
    if (schema.type === "boolean") return choice({...schema, enum: [false, true]}, name);
    if (schema.type === "string") {
      const node = make("textarea", {ariaLabel: name, rows: 1, value: schema.default ?? "", placeholder: schema.pattern ?? schema.format ?? ""});
      return {node, read: () => node.value};
    }
    if (schema.type === "integer" || schema.type === "number") {
      const node = make("input", {type: "number", ariaLabel: name, step: "any", value: schema.default ?? schema.minimum ?? 0});
      if ("minimum" in schema && "maximum" in schema) node.title = `${schema.minimum} to ${schema.maximum}`;
      return {node, read: () => (node.value === "" ? null : Number(node.value))};
    }
    return {node: make("span"), read: () => null};
  }

  let shown;
  return (schemaText) => {
    // What the user has typed stays for as long as the schema does.
    if (schemaText === shown) return;
    shown = schemaText;
    if (!schemaText) return root.replaceChildren();
    const form = control(JSON.parse(schemaText), "action");
    const raw = make("textarea", {ariaLabel: "Action as JSON", rows: 5, hidden: true, className: "raw"});
    const asJson = make("input", {type: "checkbox"});
    asJson.onchange = () => {
      raw.value = JSON.stringify(form.read(), null, 1);
      raw.hidden = !asJson.checked;
      form.node.hidden = asJson.checked;
    };
    const send = button("Step", () => submit(asJson.checked ? raw.value : JSON.stringify(form.read())));
    send.className = "send";
    root.replaceChildren(make("div", {className: "action-form"}, form.node, raw,
      make("div", {className: "switch"}, send, make("label", {}, asJson, " Raw JSON"))));
  };
};
