// Query strings. A name's bytes that are not UTF-8 come as surrogate escapes, which
// URLSearchParams would spoil; here they travel as the bytes that they stand for.

const ESCAPED = /%[cd].%[89ab].|%e.(?:%[89ab].){2}|%f[0-4](?:%[89ab].){3}|%[\da-f]{2}/gi;

function encodeCharacter(character) {
  if (character.isWellFormed()) return encodeURIComponent(character);
  return `%${((character.charCodeAt(0) & 0xff) | 0x80).toString(16)}`;
}

function decodeCharacter(escaped) {
  try {
    return decodeURIComponent(escaped);
  } catch {
    return escaped.replace(/%(..)/g, (_, hex) => String.fromCharCode(0xdc00 + parseInt(hex, 16)));
  }
}

const encode = (value) => [...String(value)].map(encodeCharacter).join("");
const decode = (text) => text.replace(ESCAPED, decodeCharacter);

/** Leaves out what is empty. */
export function queryString(query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length ? `?${given.map((pair) => pair.map(encode).join("=")).join("&")}` : "";
}

export function parseQuery(text) {
  const pairs = [...text.matchAll(/([^&=]+)=([^&]+)/g)];
  return Object.fromEntries(pairs.map(([, name, value]) => [decode(name), decode(value)]));
}
