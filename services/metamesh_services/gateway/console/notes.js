// What people have written on an incident.

import { post } from "./api.js";
import { control } from "./controls.js";
import { html } from "./dom.js";
import { at } from "./format.js";
import { card, note } from "./parts.js";

const addNote = (incident_id) =>
  control({
    label: "Add note",
    effect: "Everyone who can see this incident can read the note. It cannot be edited or deleted.",
    field: () =>
      html("label.field", "Note", html("textarea", { name: "text", rows: 4, maxlength: 1000, required: true })),
    send: (form) => post("note", { incident_id, text: form.get("text") }),
  });

const written = ({ time, text, token_name }) =>
  html("li", html("p.note", html("b.name", token_name ?? "An operator"), ", ", at(time)), html("p.text", text));

export const notesCard = ({ incident_id, notes }) =>
  card("Notes", addNote(incident_id), notes.length ? html("ul.notes", notes.map(written)) : note("None yet."));
