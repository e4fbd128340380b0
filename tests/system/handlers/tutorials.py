"""Web apps as each framework's first tutorial writes them. They print the id of each message that they run."""

import os

import fastapi
import flask

flask_app = flask.Flask(__name__)
fastapi_app = fastapi.FastAPI()


def run(event):
    os.write(1, "".join(f"ran {record['messageId']}\n" for record in event["Records"]).encode())


@flask_app.post("/")
def flask_handler():
    run(flask.request.get_json())
    return "OK"


@flask_app.post("/unread")
def flask_handler_that_reads_nothing():
    os.write(1, b"called\n")
    return "<p>Hello, World!</p>"


@fastapi_app.post("/")
def fastapi_handler(event: dict):
    run(event)
    return {"message": "Hello World"}
