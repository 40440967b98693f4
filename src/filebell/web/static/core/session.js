// What the screen shows, and keeping it fresh without burdening the service.

import { get } from "./api.js";
import { followChanges } from "./changes.js";
import { setServiceTime } from "./format.js";
import { setToken, token } from "./token.js";

const SHORTEST_REST = 1000;
const TYPING_PAUSE = 150;
// Scans that find nothing send no tick, and a stream can die without a sign.
const LONGEST_REST = 5000;

export class Session {
  route = null;
  page = null;
  overview = null;
  /** What the page loaded, or why it could not. */
  data = null;
  error = null;
  /** Why the overview could not be loaded. What was loaded before stays on the screen. */
  outage = null;
  updated = null;
  isRefused = false;
  isLoading = false;

  #draw;
  #stopFollowing;
  #timer;
  #due = Infinity;
  #restsUntil = 0;
  #round = 0;
  #isBusy = false;
  #hasMissedTick = false;

  constructor(draw) {
    this.#draw = draw;
  }

  start() {
    Object.assign(this, { overview: null, data: null, error: null, outage: null });
    this.isRefused = false;
    this.followIfVisible();
    this.#draw();
  }

  signIn(value) {
    setToken(value);
    this.start();
  }

  /** A hidden tab gives up its stream: a browser has only six connections for all its tabs. */
  followIfVisible() {
    this.#stopFollowing?.();
    if (token() && !document.hidden) this.#stopFollowing = followChanges(() => this.refresh());
    this.refresh({ isUrgent: true });
  }

  show(page, route) {
    const isSamePage = this.route?.path === route.path;
    Object.assign(this, { page, route, isLoading: Boolean(page.load) });
    if (!isSamePage) Object.assign(this, { data: null, error: null });
    if (page.load) this.refresh({ isUrgent: true, delay: isSamePage ? TYPING_PAUSE : 0 });
    this.#draw();
  }

  /** An urgent refresh drops the one under way; others wait for it, and for a rest after it. */
  refresh({ isUrgent = false, delay = 0 } = {}) {
    if (isUrgent) {
      this.#round += 1;
      this.#isBusy = false;
      this.#plan(performance.now() + delay);
    } else if (this.#isBusy) this.#hasMissedTick = true;
    else this.#plan(Math.min(this.#due, this.#restsUntil));
  }

  #plan(due) {
    clearTimeout(this.#timer);
    this.#due = due;
    this.#timer = setTimeout(() => this.#load(), due - performance.now());
  }

  async #load() {
    if (!token()) return;
    const [round, began] = [++this.#round, performance.now()];
    [this.#isBusy, this.#hasMissedTick] = [true, false];
    const answers = await Promise.allSettled([get("overview"), this.page.load?.(this.route)]);
    if (round !== this.#round) return;
    this.#isBusy = false;
    this.#take(...answers);
    const ended = performance.now();
    const wished = (this.overview && this.page.rest?.(this.route, this.overview)) ?? 0;
    const earned = Math.min(4 * (ended - began), LONGEST_REST);
    this.#restsUntil = ended + Math.max(SHORTEST_REST, earned, wished);
    const idle = this.#hasMissedTick ? 0 : LONGEST_REST * (document.hidden ? 6 : 1);
    this.#plan(Math.max(this.#restsUntil, ended + idle));
    this.#draw();
  }

  #take(overview, data) {
    this.outage = overview.reason ?? null;
    if (this.outage?.status === 401) {
      this.signIn(null);
      this.isRefused = true;
    }
    if (overview.reason) return;
    setServiceTime(overview.value.time);
    Object.assign(this, { overview: overview.value, updated: overview.value.time });
    Object.assign(this, { data: data.value ?? null, error: data.reason ?? null, isLoading: false });
  }
}
