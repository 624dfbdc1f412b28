// Mirrors Index.search in analysis/search.py, whose tags and meanings the page carries. A test holds the two together.
function search(rows, meanings, query) {
  const has = (text, word) => ` ${text} `.includes(` ${word} `);
  const parsers = new Map([["shape", shapeTest], ["axes", axesTest], ["only", (word) => (row) => has(row.only, word)]]);
  const tests = new Map(); // a row must pass one test of each entry
  const add = (key, test) => tests.set(key, [...(tests.get(key) ?? []), test]);
  for (const word of query.toLowerCase().match(/\S+/g) ?? []) {
    const [, key, equals, value] = word.match(/^([^=]*)(=?)(.*)/);
    const tag = meanings.get(word);
    if (tag) {
      add(tag.split("=")[0], (row) => has(row.tags, tag));
    } else if (!equals) {
      const isWhole = rows.some((row) => has(row.words, word));
      add(Symbol(), (row) => (isWhole ? has(row.words, word) : row.words.includes(word)));
    } else if (value && parsers.has(key)) {
      add(key, parsers.get(key)(value));
    } else if (value) {
      const keys = new Set([...[...meanings.values()].map((each) => each.split("=")[0]), ...parsers.keys()]);
      throw new SyntaxError(keys.has(key) ? `No ${key} is called ${value}.` : `${key} is no filter. There are: ${[...keys].join(", ")}.`);
    }
  }
  return rows.filter((row) => [...tests.values()].every((either) => either.some((test) => test(row))));
}

function items(text) {
  return text.replaceAll("**", "^").replaceAll("−", "-").split(/[x×,()[\]]/).filter(Boolean);
}

function numbers(text) {
  return (text.match(/\d+/g) ?? []).map(Number);
}

function shapeTest(value) {
  const extents = (value === "scalar" ? [] : items(value)).map((word) => {
    const match = word.replaceAll("_", "").match(/^(\d+(?:\^\d+)?)(?:\.\.(\d+(?:\^\d+)?)(?:([*+])(\d+(?:\^\d+)?))?)?$/);
    if (!match) throw new SyntaxError(`${word} is not an extent (4096, 2^20) or a range (64..4096, 100..500+100).`);
    const [first, last, step] = [match[1], match[2] ?? match[1], match[4] ?? "2"].map((text) => numbers(text).reduce((base, power) => base ** power));
    const isOnStep = (n) => (match[3] === "+" ? (n - first) % step === 0 : first * step ** Math.round(Math.log(n / first) / Math.log(step)) === n);
    return (n) => n === first || (n > first && n <= last && isOnStep(n));
  });
  return (row) => numbers(row.shape).length === extents.length && numbers(row.shape).every((n, axis) => extents[axis](n));
}

function axesTest(value) {
  const counts = new Map([["all", (rank) => rank], ["each", () => 1], ["none", () => 0], ["flat", () => 0]]);
  if (counts.has(value)) return (row) => numbers(row.axes).length === counts.get(value)(numbers(row.shape).length);
  if (!items(value).every((word) => /^-?\d+$/.test(word))) throw new SyntaxError(`${value} is not an axis set such as 1, -1 or 0,2.`);
  return (row) => {
    const wanted = new Set(items(value).map(Number).map((axis) => (axis < 0 ? axis + numbers(row.shape).length : axis)));
    return wanted.size === numbers(row.axes).length && numbers(row.axes).every((axis) => wanted.has(axis));
  };
}
