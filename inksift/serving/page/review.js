import { call, element } from "./shared.js";

const SOURCES = { xml: "from the invoice's XML", text: "from the document's text", ocr: "from the scan's words", model: "read by the model", correction: "from a correction" };
const PAGES_KEPT = 8;

/** A table's documents, one at a time: its page with a value's box, beside its fields. */
export class Review {
  /** `query` goes with every request, to say which of the server's tables is meant. */
  constructor(root, query = "") {
    this.query = query;
    this.documents = [];
    this.shown = null;
    this.pages = new Map();
    // Keys may be pressed faster than they are saved, so what they do takes turns.
    this.turn = Promise.resolve();
    this.count = element("p", { className: "count", role: "status" });
    this.problem = element("p", { className: "error", role: "alert" });
    this.saved = element("p", { className: "saved", role: "status" });
    this.list = element("select", { ariaLabel: "Document", onchange: () => this.choose(Number(this.list.value)) });
    const step = (text, by) => element("button", { type: "button", onclick: () => this.inTurn(() => this.step(by)) }, text);
    this.picture = element("img", { alt: "The document's page" });
    this.box = element("div", { className: "box", hidden: true });
    this.paper = element("div", { className: "paper", title: "Click to zoom", onclick: () => this.zoom() }, this.picture, this.box);
    this.viewer = element("div", { className: "viewer" }, this.paper);
    this.pager = element("p", { className: "pager" });
    this.fields = element("div", { className: "fields" });
    this.body = element("div", { hidden: true },
      element("div", { className: "chooser" }, step("Previous", -1), this.list, step("Next", 1)),
      element("div", { className: "desk" }, element("div", { className: "document" }, this.viewer, this.pager, this.saved), this.fields));
    root.replaceChildren(this.count, this.problem, this.body);
    addEventListener("beforeunload", (event) => this.edited().length && event.preventDefault());
  }

  call(route, body) {
    return call(`table/documents${route}${this.query}`, body);
  }

  /** The forms in which something has been typed and not saved. */
  edited() {
    return [...this.fields.querySelectorAll("form")].filter((form) => form.isConnected && form.isEdited());
  }

  /** Saves all that has been typed, and says whether that worked. Nothing may leave the document before it has. */
  async flush() {
    for (let form; (form = this.edited()[0]); ) {
      if (!(await this.save(form))) return false;
    }
    return true;
  }

  choose(id) {
    this.inTurn(async () => ((await this.flush()) ? this.open(id, false) : this.showList()));
  }

  inTurn(action) {
    return (this.turn = this.turn.then(action).catch((error) => (this.problem.textContent = error.message)));
  }

  /** Fetches the list. The first doubtful document opens, unless one is open already. */
  async update({ takesFocus = true, reopens = false } = {}) {
    const { name, problem, documents } = await this.call("");
    Object.assign(this, { name, documents });
    this.problem.textContent = problem;
    this.body.hidden = !documents.length;
    const kept = documents.find((each) => each.id === this.shown?.id);
    const first = kept ?? documents.find((each) => each.doubts) ?? documents[0];
    if (first && (!kept || kept.error !== this.shown.error)) await this.open(first.id, takesFocus);
    else if (kept && reopens) this.redraw(await this.call(`/${kept.id}`));
    this.showList();
  }

  showList() {
    const left = this.documents.reduce((sum, each) => sum + each.doubts, 0);
    const failed = this.documents.filter((each) => each.error).length;
    const state = left ? `${left} to check. Enter accepts a value and moves on.` : "Nothing is left to check.";
    const count = `${this.documents.length} document${this.documents.length === 1 ? "" : "s"}`;
    this.count.textContent = `${this.name}: ${count}${failed ? `, ${failed} not read` : ""}. ${state}`;
    const note = (each) => (each.error ? " (not read)" : each.doubts ? ` (${each.doubts} to check)` : "");
    const texts = this.documents.map((each) => each.name + note(each));
    // An open list would close if its entries were made anew.
    texts.forEach((text, at) => Object.assign(this.list.options[at] ?? this.list.appendChild(new Option()), { text, value: this.documents[at].id }));
    this.list.length = texts.length;
    this.list.value = this.shown?.id;
  }

  async step(by) {
    const next = this.documents[this.documents.findIndex((each) => each.id === this.shown.id) + by];
    // The button keeps the focus, so that a second Enter accepts nothing.
    if ((await this.flush()) && next) await this.open(next.id, false);
  }

  async open(id, takesFocus = true) {
    const view = await this.call(`/${id}`);
    // Something may have been typed while the next document was on its way.
    if (!(await this.flush())) return this.showList();
    this.shown = view;
    const { fields, error, pages } = this.shown;
    const sorted = [...fields.filter((each) => each.doubts.length), ...fields.filter((each) => !each.doubts.length)];
    this.fields.replaceChildren(element("p", { className: "error" }, error), ...sorted.map((each) => this.entry(each)));
    this.list.value = id;
    this.showPlace(sorted[0] ?? { page: pages[0] });
    if (takesFocus) this.focus(this.fields.querySelector("form"));
    const next = this.nextDoubtful();
    if (next) this.page(next.id, 1).catch(() => {});
  }

  nextDoubtful() {
    const at = this.documents.findIndex((each) => each.id === this.shown.id);
    return [...this.documents.slice(at + 1), ...this.documents.slice(0, at)].find((each) => each.doubts);
  }

  focus(form) {
    const input = form?.querySelector("label > input:not([name]), tr:not([hidden]) input") ?? form?.querySelector("button");
    input?.focus();
    input?.select?.();
  }

  entry(field) {
    const form = element("form", { className: `field${field.doubts.length ? " flagged" : ""}${field.source === "correction" ? " corrected" : ""}` });
    const accept = element("button", { className: "accept" }, "Accept");
    const undo = element("button", { type: "button", className: "undo", hidden: !field.can_undo, onclick: () => this.undo(this.shown.id, form.field) }, "Undo");
    const origin = element("small", {}, [field.currency, SOURCES[field.source]].filter(Boolean).join(", "));
    const error = element("p", { className: "error", role: "alert" });
    form.dataset.name = field.name;
    if (field.columns) {
      form.append(element("b", {}, field.label), origin, error, ...this.rows(field), accept, undo);
    } else {
      const input = element("input", { value: field.text, autocomplete: "off", spellcheck: false });
      const other = (each) => element("button", {
        type: "button",
        onmouseenter: () => this.showPlace(each),
        onclick: () => ((input.value = each.text), form.requestSubmit()),
      }, each.text);
      form.append(element("label", {}, element("b", {}, field.label), origin, input), accept, undo, error);
      if (field.others.length) form.append(element("p", { className: "others" }, "Or: ", ...field.others.map(other)));
    }
    form.append(element("p", { className: "doubts" }, field.doubts.join(" ")));
    const cells = (line) => Object.fromEntries([...line.querySelectorAll("input")].map((each) => [each.name, each.value]));
    form.field = field;
    form.typed = () => (field.columns ? { rows: [...form.querySelectorAll("tbody tr")].map(cells) } : { text: form.querySelector("input").value });
    form.untouched = JSON.stringify(form.typed());
    form.isEdited = () => JSON.stringify(form.typed()) !== form.untouched;
    form.addEventListener("focusin", () => this.showPlace(field));
    form.onsubmit = (event) => (event.preventDefault(), this.inTurn(() => this.accept(form)));
    // A key that is held down would accept values unseen.
    form.onkeydown = (event) => event.key === "Enter" && event.repeat ? false : undefined;
    return form;
  }

  rows({ columns, rows }) {
    const line = (row) => {
      const inputs = Object.entries(columns).map(([name, label]) => element("input", { name, ariaLabel: label, value: row[name] ?? "" }));
      const remove = () => (inputs.forEach((each) => (each.value = "")), (made.hidden = true));
      const made = element("tr", {}, ...inputs.map((each) => element("td", {}, element("label", {}, element("small", {}, each.ariaLabel), each))),
        element("td", {}, element("button", { type: "button", ariaLabel: "Remove this row", onclick: remove }, "×")));
      return made;
    };
    // A deleted row keeps its place, so that the others keep their numbers in the table.
    const body = element("tbody", {}, ...rows.map((row) => Object.assign(line(row), { hidden: !Object.values(row).some(Boolean) })));
    // As in a spreadsheet, Enter moves down. Only the button accepts the whole list.
    body.onkeydown = (event) => {
      if (event.key !== "Enter" || !event.target.name) return;
      event.preventDefault();
      const column = [...body.querySelectorAll("tr:not([hidden]) input")].filter((each) => each.name === event.target.name);
      (column[column.indexOf(event.target) + 1] ?? event.target.form.querySelector(".accept")).focus();
    };
    const add = () => body.appendChild(line({})).querySelector("input").focus();
    return [element("table", {}, body), element("button", { type: "button", onclick: add }, "Add a row")];
  }

  async accept(form) {
    if (!form.isConnected) return;
    const at = [...this.fields.querySelectorAll("form")].indexOf(form);
    const [focused, wasDoubtful] = [document.activeElement, form.field.doubts.length > 0];
    if (!(await this.save(form))) return;
    // Whoever has gone on typing or clicking meanwhile stays where they are.
    const hasStayed = !form.isConnected && [focused, document.body].includes(document.activeElement);
    if (hasStayed) await this.moveOn([...this.fields.querySelectorAll("form")], at, wasDoubtful);
    this.showList();
  }

  /** Saves one form's entry, and says whether that worked. */
  async save(form) {
    const [{ id }, { name, label, version }, typed] = [this.shown, form.field, form.typed()];
    let view;
    try {
      view = await this.call(`/${id}`, { name, version, ...typed });
    } catch (error) {
      await this.refuse(form, error);
      return false;
    }
    form.untouched = JSON.stringify(typed);
    form.field = view.fields.find((each) => each.name === name);
    const field = form.field;
    this.redraw(view, form);
    this.saved.replaceChildren(`Saved the ${label} of ${view.name} as ${view.understood}. `,
      element("button", { type: "button", onclick: () => this.undo(id, field) }, "Undo"));
    return true;
  }

  async refuse(form, error) {
    const shown = form.querySelector(".error");
    shown.textContent = error.message;
    if (error.status === 409) {
      form.field = (await this.call(`/${this.shown.id}`)).fields.find((each) => each.name === form.field.name);
      const present = form.field.rows?.map((row) => Object.values(row).join(" ").trim()).filter(Boolean).join("; ") ?? form.field.text;
      shown.append(` It is now “${present}”. Accept again to replace that with what you see here.`);
    }
    const line = form.querySelectorAll("tbody tr")[error.row];
    const input = line ? [...line.querySelectorAll("input")].find((each) => each.name === error.column) : null;
    line?.lastElementChild.append(shown);
    (input ?? form.querySelector("input"))?.focus();
    shown.scrollIntoView({ block: "nearest" });
  }

  undo(id, { name, label, version }) {
    this.inTurn(async () => {
      if (!(await this.flush())) return;
      const view = await this.call(`/${id}`, { name, version, undo: true });
      if (id === this.shown.id) this.redraw(view);
      else await this.open(id, false);
      this.saved.replaceChildren(`The ${label} of ${view.name} is ${view.understood} again.`);
      await this.update({ takesFocus: false });
    });
  }

  /** Draws the `saved` form again, and those whose fields have changed, but none in which something has been typed. */
  redraw(view, saved = null) {
    for (const form of this.fields.querySelectorAll("form")) {
      const field = view.fields.find(({ name }) => name === form.dataset.name);
      if (!form.isEdited() && (form === saved || JSON.stringify(field) !== JSON.stringify(form.field))) form.replaceWith(this.entry(field));
    }
    this.shown = view;
    this.problem.textContent = view.problem ?? "";
    this.documents.find((each) => each.id === view.id).doubts = view.doubts;
  }

  /** After a doubtful value comes the next doubtful one, in any document. After another comes its neighbour. */
  async moveOn(forms, at, wasDoubtful) {
    const flagged = [...forms.slice(at), ...forms.slice(0, at)].find((each) => each.classList.contains("flagged"));
    if (flagged && (wasDoubtful || flagged === forms[at])) return this.focus(flagged);
    if (!wasDoubtful && forms[at + 1]) return this.focus(forms[at + 1]);
    // A correction may have settled other documents' dates.
    await this.update();
    const next = this.nextDoubtful();
    if (next) await this.open(next.id);
    else this.focus(flagged ?? forms[at]);
  }

  page(id, number) {
    const route = `/${id}/pages/${number}`;
    if (!this.pages.has(route)) this.pages.set(route, this.call(route));
    if (this.pages.size > PAGES_KEPT) this.pages.delete(this.pages.keys().next().value);
    return this.pages.get(route).catch((error) => (this.pages.delete(route), Promise.reject(error)));
  }

  async showPlace({ page, box }) {
    const { id, pages, error } = this.shown;
    const number = page ?? pages[0];
    const asked = (this.asked = {});
    // Another document's page must never stand beside these values.
    if (this.drawn !== id) this.paper.hidden = true;
    this.pager.replaceChildren(number || error ? "" : "This invoice is XML, and has no page.");
    if (!number || (error && !this.shown.fields.length)) return;
    try {
      const { picture, size } = await this.page(id, number);
      if (asked !== this.asked) return;
      if (this.picture.src !== picture) this.picture.src = picture;
      await this.picture.decode().catch(() => {});
      if (asked !== this.asked) return;
      this.drawn = id;
      this.paper.hidden = false;
      this.box.hidden = !box;
      const [left, top, right, bottom] = (box ?? []).map((edge, at) => (100 * edge) / size[at % 2]);
      Object.assign(this.box.style, { left: `${left}%`, top: `${top}%`, width: `${right - left}%`, height: `${bottom - top}%` });
      this.centre();
      const turn = (each) => element("button", { type: "button", disabled: each === number, onclick: () => this.showPlace({ page: each }) }, each);
      if (pages.length > 1) this.pager.replaceChildren("Page ", ...pages.map(turn));
    } catch (failure) {
      if (asked === this.asked) this.pager.replaceChildren(failure.message);
    }
  }

  zoom() {
    this.paper.classList.toggle("zoomed");
    this.centre();
  }

  centre() {
    const { offsetLeft, offsetTop, offsetWidth, offsetHeight, hidden } = this.box;
    if (!hidden) this.viewer.scrollTo(offsetLeft + (offsetWidth - this.viewer.clientWidth) / 2, offsetTop + (offsetHeight - this.viewer.clientHeight) / 2);
  }
}

for (const root of document.querySelectorAll(".review[data-alone]")) {
  const review = new Review(root);
  review.inTurn(() => review.update());
}
