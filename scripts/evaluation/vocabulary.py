"""The words from which conversations are made. They concern a company that runs sites in many cities.

In each table of pairs, a key is the wording that the conversation uses, and its value says the same in other words.
"""

CITIES = {
    "Athens": "Greece",
    "Bangkok": "Thailand",
    "Berlin": "Germany",
    "Budapest": "Hungary",
    "Cairo": "Egypt",
    "Copenhagen": "Denmark",
    "Dublin": "Ireland",
    "Hanoi": "Vietnam",
    "Helsinki": "Finland",
    "Lima": "Peru",
    "Lisbon": "Portugal",
    "Madrid": "Spain",
    "Nairobi": "Kenya",
    "Oslo": "Norway",
    "Ottawa": "Canada",
    "Paris": "France",
    "Rome": "Italy",
    "Tokyo": "Japan",
    "Vienna": "Austria",
    "Warsaw": "Poland",
}
BUILDINGS = {
    "warehouse": "storage building",
    "factory": "manufacturing plant",
    "shop": "retail outlet",
    "laboratory": "research facility",
    "garage": "vehicle repair place",
    "canteen": "staff restaurant",
}
ATTRIBUTES = {
    "lease number": "rental agreement",
    "permit number": "official authorisation",
    "insurance number": "cover against damage",
    "electricity account": "power supply",
}

# What triggers a standing rule, and a request that meets the trigger without mentioning the rule.
RULE_TRIGGERS = {
    "do arithmetic": "What is 17 plus 26?",
    "translate something": "How do you say 'good morning' in French?",
}

TEAMS = ("night shift", "auditors", "cleaners", "local managers", "drivers", "electricians", "buyers", "new hires")
ACTIONS = ("inspected", "complained about", "asked about", "replaced", "measured", "postponed work on", "approved")
THINGS = (
    "the loading ramp",
    "the fire doors",
    "the heating",
    "the roof",
    "the shelving",
    "the car park",
    "the lighting",
    "the drains",
    "the goods lift",
    "the delivery schedule",
)
TIMES = ("last week", "on Monday", "in the spring", "twice this month", "before the holidays", "this morning")
COMMENTS = (
    "and nothing came of it",
    "which took longer than planned",
    "and a second visit may be needed",
    "so the budget needs another look",
    "although the landlord disagrees",
    "and the paperwork is still open",
    "which pleased everyone there",
)
