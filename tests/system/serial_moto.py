"""`moto_server`, one request at a time.

moto's queues take no lock, so two receives at once can both get a message. Long polls give way
while they wait.
"""

import threading
import time

from moto.server import main
from moto.sqs.models import Queue
from moto.sqs.responses import SQSResponse

turn = threading.Lock()
call_action = SQSResponse.call_action


def call_in_turn(self):
    with turn:
        return call_action(self)


def wait_out_of_turn(*_):
    turn.release()
    time.sleep(0.05)
    turn.acquire()


SQSResponse.call_action, Queue.wait_for_messages = call_in_turn, wait_out_of_turn
main()
