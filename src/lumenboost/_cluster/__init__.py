"""How the workers of a job find each other, exchange sums, and learn that one of them is lost.

    exchange.py   collective operations, each in log₂(workers) swaps with neighbours
    peers.py      a worker's sockets to its neighbours, over which it swaps
    links.py      one connection: the proof of the secret, and messages with a size limit
    member.py     a worker's dealings with the tracker, and
    roster.py     the tracker's with the workers. Dask has no need of either.

Glossary

    rank         a worker's number, from 0
    neighbour    a worker whose rank is a power of two away, either way round the ring
    swap         to send to one neighbour while receiving from another
    label        what a message is part of. Workers whose labels differ are out of step
    verdict      the tracker's word on why a job has failed, which all workers then raise
"""
