// Builds Play's form for any normalised action schema, and returns the function that shows a schema in `root`.
// Each part of a schema becomes a control {node, read}: its element, and a function that gives its JSON value.
// A control starts with `last`, its part of the action that was sent before, so that a choice stays from turn to turn.
window.envlabActionForm = (root, submit) => {
  function element(tag, properties = {}, ...children) {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children);
    return node;
  }

  function button(label, onclick) {
    return element("button", {type: "button", onclick}, label);
  }

  function select(name, labels) {
    const options = labels.map((label) => element("option", {}, label));
    return element("select", {ariaLabel: name}, ...options);
  }

  function description(schema) {
    return element("small", {className: "quiet"}, schema.description ?? "");
  }

  function asText(value) {
    return typeof value === "string" ? value : JSON.stringify(value);
  }

  // The name of the field with one fixed value, by which a union tells this variant from the others.
  function discriminatorOf(variant) {
    const properties = variant.properties ?? {};
    return Object.keys(properties).find((name) => properties[name].enum?.length === 1);
  }

  function variantLabel(variant, index) {
    const discriminator = discriminatorOf(variant);
    if (discriminator) {
      return asText(variant.properties[discriminator].enum[0]);
    }
    return `${index + 1}: ${variant.type ?? "choice"}`;
  }

  function enumControl(schema, name, last) {
    const node = select(name, schema.enum.map(asText));
    node.selectedIndex = Math.max(0, schema.enum.indexOf(schema.enum.includes(last) ? last : schema.default));
    return {node, read: () => schema.enum[node.selectedIndex]};
  }

  function stringControl(schema, name, last) {
    const node = element("textarea", {
      ariaLabel: name,
      rows: 1,
      value: typeof last === "string" ? last : (schema.default ?? ""),
      placeholder: schema.pattern ?? schema.format ?? "",
    });
    return {node, read: () => node.value};
  }

  function numberControl(schema, name, last) {
    const node = element("input", {
      type: "number",
      ariaLabel: name,
      step: "any",
      value: typeof last === "number" ? last : (schema.default ?? schema.minimum ?? 0),
    });
    if ("minimum" in schema && "maximum" in schema) {
      node.title = `${schema.minimum} to ${schema.maximum}`;
    }
    return {node, read: () => (node.value === "" ? null : Number(node.value))};
  }

  // A picker of the variant, above that variant's own control.
  function unionControl(schema, name, last) {
    const discriminator = discriminatorOf(schema.anyOf[0]);
    const picker = select(discriminator ?? `${name} kind`, schema.anyOf.map(variantLabel));
    const wasPicked = (variant) =>
      discriminator && variant.properties?.[discriminator]?.enum?.[0] === last?.[discriminator];
    picker.selectedIndex = Math.max(0, schema.anyOf.findIndex(wasPicked));
    const holder = element("div");
    let current;
    picker.onchange = () => {
      const variant = schema.anyOf[picker.selectedIndex];
      current = control(variant, name, last, discriminatorOf(variant));
      holder.replaceChildren(description(variant), current.node);
    };
    picker.onchange();
    const label = element("span", {className: "name"}, discriminator ?? "");
    return {node: element("div", {}, label, picker, holder), read: () => current.read()};
  }

  // One field of an object. An optional field is sent only if its box is ticked, which typing in it does.
  function objectField(schema, name, isRequired, last) {
    const {node: input, read} = control(schema, name, last);
    const checked = isRequired || last !== undefined;
    const isSent = element("input", {type: "checkbox", checked, ariaLabel: `send ${name}`});
    input.addEventListener("input", () => {
      isSent.checked = true;
    });
    const labelParts = isRequired ? [name] : [isSent, ` ${name} (optional)`];
    const label = element("span", {className: "name"}, ...labelParts);
    const node = element("div", {className: "field"}, label, input, description(schema));
    return {name, node, read, isSent};
  }

  // `hiddenField` is a union's discriminator, which the union's picker already shows.
  function objectControl(schema, last, hiddenField) {
    const fields = [];
    for (const [name, fieldSchema] of Object.entries(schema.properties)) {
      const field = objectField(fieldSchema, name, schema.required.includes(name), last?.[name]);
      field.node.hidden = name === hiddenField;
      fields.push(field);
    }
    const read = () => {
      const sent = fields.filter((field) => field.isSent.checked);
      return Object.fromEntries(sent.map((field) => [field.name, field.read()]));
    };
    return {node: element("div", {className: "fields"}, ...fields.map((field) => field.node)), read};
  }

  // Items that can be added and removed. `makeItem(index)` gives a new item's control.
  function listControl(name, minItems, makeItem) {
    const items = new Set();
    const holder = element("div", {className: "fields"});

    function add() {
      const item = makeItem(items.size);
      const remove = button("Remove", () => {
        items.delete(item);
        row.remove();
      });
      const row = element("div", {className: "item"}, item.node, remove);
      items.add(item);
      holder.append(row);
      // Ticks the box of an optional list.
      holder.dispatchEvent(new Event("input", {bubbles: true}));
    }

    while (items.size < minItems) {
      add();
    }
    const node = element("div", {}, holder, button(`Add to ${name}`, add));
    return {node, read: () => [...items].map((item) => item.read())};
  }

  function arrayControl(schema, name) {
    const makeItem = (index) => control(schema.items ?? schema.prefixItems[index] ?? {}, `${name} item`);
    return listControl(name, schema.minItems, makeItem);
  }

  // An object with any keys, as a list of keys and values.
  function mapControl(schema, name) {
    const entries = listControl(name, 0, () => {
      const key = control({type: "string"}, `${name} key`);
      const value = control(schema.additionalProperties, `${name} value`);
      return {node: element("div", {}, key.node, value.node), read: () => [key.read(), value.read()]};
    });
    return {node: entries.node, read: () => Object.fromEntries(entries.read())};
  }

  function control(schema, name, last, hiddenField) {
    if (schema.enum) {
      return enumControl(schema, name, last);
    }
    if (schema.anyOf) {
      return unionControl(schema, name, last);
    }
    switch (schema.type) {
      case "object":
        return schema.additionalProperties ? mapControl(schema, name) : objectControl(schema, last, hiddenField);
      case "array":
        return arrayControl(schema, name);
      case "boolean":
        return enumControl({...schema, enum: [false, true]}, name, last);
      case "string":
        return stringControl(schema, name, last);
      case "integer":
      case "number":
        return numberControl(schema, name, last);
      default:
        return {node: element("span"), read: () => null};
    }
  }

  let lastAction;

  // The action's control, a text box for raw JSON that can take its place, and the Step button.
  function actionForm(schema) {
    const action = control(schema, "action", lastAction);
    const raw = element("textarea", {ariaLabel: "Action as JSON", rows: 5, hidden: true, className: "raw"});
    const useRaw = element("input", {type: "checkbox"});
    useRaw.onchange = () => {
      raw.value = JSON.stringify(action.read(), null, 1);
      raw.hidden = !useRaw.checked;
      action.node.hidden = useRaw.checked;
    };
    const send = button("Step", () => {
      lastAction = action.read();
      submit(useRaw.checked ? raw.value : JSON.stringify(lastAction));
    });
    send.className = "primary send";
    const footer = element("div", {className: "switch"}, send, element("label", {}, useRaw, " Raw JSON"));
    return element("div", {className: "action-form"}, action.node, raw, footer);
  }

  let shownSchema;
  return (schemaText) => {
    // What the user has typed stays for as long as the schema does.
    if (schemaText === shownSchema) {
      return;
    }
    shownSchema = schemaText;
    if (schemaText) {
      const hadFocus = root.contains(document.activeElement);
      root.replaceChildren(actionForm(JSON.parse(schemaText)));
      if (hadFocus) {
        root.querySelector(".send").focus({preventScroll: true});
      }
    } else {
      root.replaceChildren();
    }
  };
};
