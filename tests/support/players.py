"""Scripts for `ScriptedServer` that play along with whatever they are asked."""


def observe(design):
    return f"<thought>Try this.</thought>\n<observe>{design}</observe>"


def answer(value):
    return f"<answer>{value}</answer>"


def last(body):
    return body["messages"][-1]["content"]


def steady(body, design=0.5, value=20):
    if "<observe>" in last(body):
        return observe(design)
    return answer(value) if "<answer>" in last(body) else "About twenty are infected."
