from mq import Client

TEXT = {"schema": {"type": "string", "minLength": 1}}
SERVICE = {"name": "words", "events": {"count": TEXT, "dictate": TEXT}}


def count(text, message):
    return {"words": len(text.split())}


def dictate(text, message):
    """Slow work, which reports each step and stops when it is cancelled."""
    for word in text.split():
        message.progress(word)
        if message.cancelled.wait(0.3):
            raise RuntimeError("cancelled")
    return "done"


with Client("ws://127.0.0.1:7600", {"count": count, "dictate": dictate}, service=SERVICE) as client:
    print("words is ready", flush=True)
    client.serve_forever()
