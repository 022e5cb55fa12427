"""Runs a prepared statement in transactions, until it inserts nothing."""

import asyncio
import sys

import asyncpg


async def main(uri: str, insert: str) -> None:
    connection = await asyncpg.connect(uri)
    statement = await connection.prepare(insert)
    while statement.get_statusmsg() != "INSERT 0 0":
        async with connection.transaction():
            await statement.fetch("asyncpg")
        await asyncio.sleep(0.05)


asyncio.run(main(*sys.argv[1:]))
