// A table that sorts and filters, of what tables.py wrote. Text enters the page only as text nodes.
const PAGE_ROWS = 25;
const COMMANDS = ["Repeat", "Explain", "Profile"];

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function copyButton(text, title) {
  const button = element("button", { className: "copy", title }, "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = "Copy"), 1500);
    } catch {
      prompt("The browser keeps its clipboard from this page. Copy from here:", text);
    }
  };
  return button;
}

class LiveTable {
  sort = null;
  direction = 1;
  cases = null;

  constructor(root) {
    const data = JSON.parse(root.querySelector("script").textContent);
    this.columns = data.columns;
    this.meanings = new Map(data.meanings);
    this.rows = data.rows.map((row, number) => ({ ...row, number }));
    [this.input, this.status, this.table, this.more, this.every] = ["input", "output", "table", ".more", ".every"].map((selector) => root.querySelector(selector));
    this.input.oninput = () => this.show(this.input.value);
    this.every.onclick = () => this.show("");
    this.more.onclick = () => this.addRows(this.table.tBodies.length * 4);
    for (const column of this.columns) {
      const button = element("button", { onclick: () => this.sortBy(column) }, column.header);
      column.cell = this.table.tHead.rows[0].appendChild(element("th", { className: column.isNumber ? "number" : "" }, button));
    }
    this.show(this.input.value);
  }

  sortBy(column) {
    this.direction = this.sort === column ? -this.direction : ["Lost", "Error"].includes(column.header) ? -1 : 1;
    this.sort = column;
    for (const each of this.columns) each.cell.ariaSort = each !== column ? null : this.direction > 0 ? "ascending" : "descending";
    this.show(this.input.value, this.cases);
  }

  show(query, cases = null) {
    this.input.value = query;
    this.cases = cases;
    this.every.hidden = !cases;
    try {
      this.found = search(this.rows, this.meanings, query).filter((row) => !cases || cases.has(row.case));
    } catch (error) {
      this.status.replaceChildren(element("span", { className: "warning" }, error.message));
      return;
    }
    if (this.sort) {
      const rank = (row) => this.sort.ranks[row.number]; // 0 is a missing value, which goes last either way
      this.found.sort((a, b) => !rank(a) - !rank(b) || this.direction * (rank(a) - rank(b)));
    }
    const chosen = cases ? `: the chosen case${cases.size > 1 ? "s" : ""}` : "";
    this.status.textContent = `${this.found.length.toLocaleString("en")} of ${this.rows.length.toLocaleString("en")} rows${chosen}`;
    this.table.replaceChildren(this.table.tHead);
    this.addRows(PAGE_ROWS);
  }

  addRows(count) {
    const start = this.table.tBodies.length;
    for (const row of this.found.slice(start, start + count)) this.table.append(this.draw(row));
    this.more.hidden = start + count >= this.found.length;
    this.more.textContent = `Show more of the other ${(this.found.length - start - count).toLocaleString("en")}`;
  }

  draw(row) {
    const cells = this.columns.map((column) => {
      const cell = element("td", { className: `${column.tones[row.number]} ${column.isNumber ? "number" : ""}` }, column.texts[row.number]);
      cell.dataset.label = column.header;
      return cell;
    });
    const wide = (className, content) => element("tr", { className }, element("td", { colSpan: cells.length + 1 }, content));
    const body = element("tbody", {}, element("tr", {}, ...cells));
    body.dataset.row = row.number;
    if (row.reason) body.append(wide("reason", row.reason));
    if (row.details.length) {
      const facts = row.details.flatMap(([name, text]) => [
        element("dt", {}, name),
        element("dd", {}, element("code", {}, text), COMMANDS.includes(name) ? copyButton(text, name) : ""),
      ]);
      const details = body.appendChild(wide("details", element("dl", {}, ...facts)));
      const opener = element("button", { className: "opener" }, cells[0].textContent);
      const open = (isOpen) => ([opener.ariaExpanded, details.hidden] = [isOpen, !isOpen]);
      opener.onclick = () => open(details.hidden);
      open(this.cases?.size === 1 && row === this.found[0]);
      cells[0].replaceChildren(opener);
      body.rows[0].append(element("td", { className: "action" }, copyButton(row.details[0][1], "The command that repeats this row")));
    }
    return body;
  }
}
