"""The layout of a fingerprint and the range of task kinds: what the scorer and the watchdog agree on."""

# No feature is larger.
TOP = 63
# A count or rate N is given as `STEPS` * log2(1 + N), rounded.
STEPS = 4

# Counted over the text that was read. `length` alone is of the whole answer.
COUNTS = (
    *("length", "lines", "paragraphs", "bullets", "numbered", "headings", "bold", "fences", "indents"),
    *("padding", "sentence_length", "json_fields", "json_depth", "json_numbers"),
)
# Bytes of each class, for every thousand.
RATES = (
    *("spaces", "capitals", "digits", "commas", "stops", "colons", "quotes", "apostrophes", "brackets"),
    *("braces", "backticks", "backslashes", "equals", "dashes", "operators", "dollars", "exclamations"),
    *("questions", "foreign"),
)
# Hashes, which tell that something changed and not what it was. Each has this many features.
HASHED = {"opening": 12, "closing": 8, "json_keys": 4, "words": 23}

FEATURES = COUNTS + RATES + tuple(name for name, width in HASHED.items() for _ in range(width))

# Kinds of task are numbered from 1.
KINDS = 15
# In place of a kind: a task unlike those that the agent has had, whose answer has nothing to compare with.
UNFAMILIAR = KINDS + 1
# The same, while the agent's tasks as a whole have moved. A kind that only splits has no novel tasks.
NOVEL = 255
NEVER_ALIKE = (UNFAMILIAR, NOVEL)
# The watchdog forgets a kind's answers after this many outputs of other kinds, so its id can be used again.
FORGOTTEN_AFTER = 4000
