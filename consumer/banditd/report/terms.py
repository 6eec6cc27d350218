"""The words of a report, for a reader who has not met them."""

TERMS = {
    "Arm": "One of the variants that an experiment compares.",
    "Control": "The first arm. The others are measured against it.",
    "People": "Each counts for the first arm they saw. One who returns much later counts anew.",
    "Reward": "What the experiment is after: conversions, a number of events, or their value.",
    "Leader": "The arm that looks best so far. Until there is a verdict, that could be chance.",
    "Lift": (
        "The change against the control, among people who came at the same time: +20% is a fifth"
        " more. Figures per 1,000 people apply it to the control's rate so far."
    ),
    "Interval": (
        "The range that the true figure is likely to be in. A lift's is at 95%, and holds however"
        " often you look. One that includes zero does not show a difference."
    ),
    "Verdict": (
        "Winner: one arm is shown to be best. No difference: any gap among the best arms is too"
        " small to matter. Differs by segment: no one arm looks best for all. Undecided: not yet."
    ),
    "Saved": "The reward gained over splitting the same people evenly, as a plain A/B test would.",
    "Regret": (
        "The reward given up against showing everybody the best arm from the start. It is an"
        " estimate, so its past is redrawn as more is learned."
    ),
    "Guardrail": "How much worse than the control an arm may be on a metric, and still win.",
    "Segment": "People who share the same declared attributes, such as device and country.",
    "State": (
        "Running: traffic follows the policy. Paused: the split is held. Concluded: everybody gets"
        " one arm. Archived: concluded, and no longer counted."
    ),
}
