/**
 * A map for entries that come and go with every call. In JavaScriptCore each outgrown table of a `Map` points to its
 * successor, so one table in the old generation keeps all that the map has held since then alive through young
 * collections: with plain maps, a third of each call's garbage survived. Here a deleted entry lets go of its value.
 */
export class BusyMap<K extends string | number, V> {
  readonly #cells = new Map<K, { value: V | undefined }>();

  get size(): number {
    return this.#cells.size;
  }

  get(key: K): V | undefined {
    return this.#cells.get(key)?.value;
  }

  set(key: K, value: V): void {
    this.#cells.set(key, { value });
  }

  delete(key: K): void {
    const cell = this.#cells.get(key);
    if (cell) cell.value = undefined;
    this.#cells.delete(key);
  }

  *values(): Generator<V, undefined> {
    for (const { value } of this.#cells.values()) yield value as V;
  }
}
