// The small controls that ipywidgets lacks. Each is a function of (model, element); `kind` chooses one.

function set(model, name, value) {
  model.set(name, value);
  model.save_changes();
}

function button(parent, text, className) {
  const element = Object.assign(document.createElement("button"), { type: "button", textContent: text, className });
  parent.append(element);
  return element;
}

function chips(model, el) {
  const toggled = (option) => {
    const value = model.get("value");
    if (!model.get("several")) return [option];
    const next = model.get("options").filter((each) => value.includes(each) !== (each === option));
    return next.length >= model.get("least") ? next : value;
  };
  const mark = () => {
    model.get("options").forEach((option, i) => el.children[i]?.setAttribute("aria-pressed", model.get("value").includes(option)));
  };
  const draw = () => {
    el.replaceChildren();
    for (const option of model.get("options")) {
      const chip = button(el, option, "perflab-chip");
      const colour = model.get("colours")[option];
      if (typeof colour === "string") chip.style.setProperty("--accent", colour);
      chip.onclick = () => set(model, "value", toggled(option));
    }
    mark();
  };
  el.classList.add("perflab-chips");
  model.on("change:options change:colours", draw);
  model.on("change:value", mark);
  draw();
}

function copy(model, el) {
  const control = button(el, "Copy as code", "jupyter-button perflab-copy");
  control.onclick = async () => {
    model.send("clicked");
    await navigator.clipboard.writeText(model.get("text"));
    control.textContent = "Copied";
    setTimeout(() => (control.textContent = "Copy as code"), 1500);
  };
}

// A Jupyter server drops the connection on a message over 10 MiB, so Python asks for a file piece by piece.
function upload(model, el) {
  const input = Object.assign(document.createElement("input"), { type: "file", accept: model.get("accept"), hidden: true });
  const control = button(el, "Upload\u2026", "jupyter-button");
  control.title = `A workload file: ${model.get("accept")}`;
  control.onclick = () => input.click();
  el.append(input);
  let file;
  const send = async (start) => {
    const piece = await file.slice(start, start + 2 ** 21).arrayBuffer();
    control.textContent = `${Math.round((100 * start) / (file.size || 1))}%`;
    model.send({ name: file.name, size: file.size, start }, undefined, [piece]);
  };
  input.onchange = () => {
    [file] = input.files;
    if (file) send(0);
  };
  model.on("msg:custom", ({ next }) => {
    if (!file) return;
    if (next !== null) return send(next);
    file = undefined;
    input.value = "";
    control.textContent = "Upload\u2026";
  });
}

export default { render: ({ model, el }) => ({ chips, copy, upload })[model.get("kind")](model, el) };
