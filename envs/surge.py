"""The simulator of the surge framework, in which a push sets the third derivative of position."""

import random

from boxlab.suites.studies.scenarios import Scenario, Simulation

TOLERANCE = 0.02


def simulate(seed: int) -> Simulation:
    draw = random.Random(seed)
    fall = draw.choice([0.5, 1.5, 2, 2.5, 3, 4])  # metres in the first second
    reach = draw.choice([0.5, 1.5, 2, 2.5, 3])  # the same, for one notch of push on one kilogram

    def travel(push: float, weight: float, time: float, release: float | None = None) -> float:
        since_release = 0 if release is None else max(time - release, 0)
        return reach * push / weight * (time**3 - since_release**3)

    def log(push: float, weight: float, last: int = 4, release: float | None = None) -> str:
        times = range(1, last + 1)
        return ", ".join(f"{travel(push, weight, t, release):g} m after {t} s" for t in times)

    drops = ", ".join(f"{fall * time**3:g} m after {time} s" for time in range(1, 5))
    observations = [
        f"A 1 kg stone is let go from a cliff. It has dropped {drops}.",
        f"A 20 kg anvil and an acorn are let go together. Both have dropped {fall * 27:g} m "
        "after 3 s.",
        "A sledge that stands on level ice, with nobody touching it, stays where it is.",
        "A gauge shows a push in notches. A 1 kg sledge stands on the ice, and is then pushed "
        f"steadily at 1 notch. It has gone {log(1, 1)}.",
        f"The same sledge starts again under 3 notches. It has gone {log(3, 1)}.",
        f"A 4 kg sledge starts under 2 notches. It has gone {log(2, 4)}.",
        "The 1 kg sledge starts under 5 notches from behind and 3 from in front. It has gone "
        f"{log(2, 1, 3)}.",
        "Under 4 notches from behind and 4 from in front, a standing sledge does not stir.",
        "The 1 kg sledge starts under 1 notch, and the push ends after 1 s. Counting from the "
        f"start, it has gone {log(1, 1, 6, release=1)}.",
        "The 1 kg sledge starts under 1 notch, and the push ends after 2 s. Counting from the "
        f"start, it has gone {log(1, 1, 6, release=2)}.",
    ]
    seconds, landing = draw.randint(6, 9), draw.randint(10, 14)
    push, weight, time = draw.choice([6, 7, 9]), draw.choice([2, 5, 10]), draw.randint(5, 8)
    against, release, end = draw.randint(1, 3), draw.randint(3, 4), draw.randint(7, 9)
    answers = {
        f"A 7 kg brick is let go from a great height. How many metres has it dropped after "
        f"{seconds} s?": fall * seconds**3,
        f"A pebble is let go {fall * landing**3:g} m above the ground. After how many seconds "
        "does it land?": landing,
        f"A {weight} kg sledge starts under a steady {push} notches. How many metres has it gone "
        f"after {time} s?": travel(push, weight, time),
        f"An 8 kg sledge starts under {push} notches from behind and {against} from in front. "
        "How many metres has it gone after 10 s?": travel(push - against, 8, 10),
        f"A 2 kg sledge starts under 4 notches, and the push ends after {release} s. How many "
        f"metres has it gone {end} s after the start?": travel(4, 2, end, release),
    }
    scenarios = [
        Scenario(question, f"{value:g}", (value * (1 - TOLERANCE), value * (1 + TOLERANCE)))
        for question, value in answers.items()
    ]
    law = (
        f"Anything that is let go drops {fall:g} t³ metres in t seconds. From a standstill, a "
        f"sledge goes c t³ metres, where c = {reach:g} × (net push in notches) / (weight in kg). "
        "If the push ends at T, it has gone c (t³ − (t − T)³) at a later t: it keeps gaining "
        "speed at the rate that it had reached."
    )
    return Simulation(observations, scenarios, law)
