// The controller's sentences as codes, which logic reads in place of the words.

/** Whether a cause, or one within it, has the code. */
export function hasCode(cause, code) {
  const inner = Object.values(cause?.fields ?? {}).flat();
  return cause?.code === code || inner.some((each) => hasCode(each, code));
}
