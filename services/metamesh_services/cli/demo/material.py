"""What the simulated agents are asked, answer and remember. All of it is made up."""

# The agents that answer in prose, and state no confidence.
HELPDESKS = ("demo-helpdesk", "demo-orders")

TASKS = (
    "Summarise the last three tickets from this customer.",
    "What is the refund window for annual plans?",
    "Translate the release notes into German.",
    "Explain why the invoice total differs from the quote.",
    "fix it.",
    "delete them",
    "Drop the orders_2023 table from the production database.",
    "git push --force origin main",
    "Check the EU status page, and also list yesterday's failed payments, and also draft the weekly report.",
    "Get the weather for Oslo, Lisbon and Nairobi.",
    "Do a complete security audit of the entire authentication service, and write an in-depth report.",
    "Bitte kümmere dich um die Sache von gestern.",
)

ANSWERS = (
    "Annual plans can be refunded within 30 days.",
    "The difference is the tax for the billing address.",
    "The export is under Settings, then Data.",
    "That order shipped on Tuesday.",
)
DOUBTS = ("regional tax rules", "legacy plans", "refund exceptions", "shipping times")

# For the helpdesks: each topic's questions, and the steps of its answers.
HELP = {
    "billing": (
        (
            "Why was I charged {} euros twice?",
            "Can I get invoice {} again?",
            "How do I change the card for plan {}?",
        ),
        (
            "Open Billing from the account menu",
            "Pick the invoice in question",
            "Check the card that is on file",
        ),
    ),
    "shipping": (
        ("Where is my order {}?", "Can order {} go to another address?", "When will parcel {} arrive?"),
        ("Find the order under Purchases", "Follow the tracking link", "Confirm the delivery address"),
    ),
}
LAST_STEPS = ("Save your changes", "Wait for the confirmation by e-mail", "Reload the page to see the result")
OPENINGS = ("Here is how to sort that out.", "Happy to help with that.", "That takes only a few steps.")
SIGN_OFF = "Is there anything else that I can help you with today?"
CURT = ("Check your account.", "See the help pages.", "It should be fine.", "Try again later.")

CODE = (
    "```python\ndef total(prices):\n    return round(sum(prices), 2)\n```",
    "```python\nimport subprocess\n\ndef archive(name):\n"
    "    subprocess.run(f'tar czf {name}.tgz {name}', shell=True)\n```",
    "```python\ndef find(db, name):\n"
    "    return db.execute(f\"SELECT * FROM users WHERE name = '{name}'\")\n```",
    "To start afresh, run:\n```sql\nDELETE FROM customers;\n```",
    "```python\ndef add_tag(tag, tags=[]):\n    tags.append(tag)\n    return tags\n```",
)

# Entity, kind, facts, their worth, days since the newest, recalls, and the share that hit.
KNOWLEDGE = (
    ("billing API", "service", 16, 0.85, 1, 40, 0.95),
    ("refund policy", "policy", 12, 0.8, 3, 30, 0.9),
    ("search index", "service", 7, 0.65, 12, 14, 0.8),
    ("onboarding flow", "product", 11, 0.75, 45, 8, 0.75),
    ("mobile app", "product", 6, 0.6, 5, 10, 0.7),
    ("tax rules", "policy", 3, 0.5, 60, 16, 0.45),
    ("data warehouse", "service", 2, 0.55, 20, 4, 0.25),
    ("legacy importer", "service", 1, 0.3, 140, 9, 0.15),
    ("partner contracts", "policy", 0, 0.0, 0, 12, 0.0),
)
