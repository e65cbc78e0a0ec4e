// The controller's sentences as codes, which logic reads in place of the words.

/** Whether a cause, or one within it, has the code, and any `fields` that are given. */
export function hasCode(cause, code, fields = {}) {
  const inner = Object.values(cause?.fields ?? {}).flat();
  const hasFields = Object.entries(fields).every(([name, value]) => cause?.fields?.[name] === value);
  return (cause?.code === code && hasFields) || inner.some((each) => hasCode(each, code, fields));
}
