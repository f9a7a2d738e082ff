import argparse
import json
import sys

from mq import Client, ReflexError

parser = argparse.ArgumentParser()
parser.add_argument("text")
parser.add_argument("--event", default="count")
args = parser.parse_args()
begun = set()


def show(message_id, value):
    begun.add(message_id)
    print(value, flush=True)


with Client("ws://127.0.0.1:7600", on_progress=show) as client:
    try:
        print(json.dumps(client.call("request", to="words", event=args.event, body=args.text)))
    except ReflexError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        for message_id in list(begun):
            client.call("clear", id=message_id)
        sys.exit(130)
