// Who is signed in, and what their token allows. The gateway enforces it; this only hides what would fail.

import { get } from "./api.js";

export const login = { logged_in: false, token_name: null, role: null, agents: null };

/** Asked at each refresh, as tokens change while the mesh runs. */
export const refreshLogin = async () => Object.assign(login, await get("login"));

export const mayControl = () => login.role === "operate";

export const seesFleet = () => !login.agents;
