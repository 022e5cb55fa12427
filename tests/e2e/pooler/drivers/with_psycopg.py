"""Runs a prepared statement in transactions, until it inserts nothing."""

import sys
import time

import psycopg

uri, insert = sys.argv[1:]
with psycopg.connect(uri) as connection:
    while connection.execute(insert, ["psycopg"], prepare=True).rowcount:
        connection.commit()
        time.sleep(0.05)
