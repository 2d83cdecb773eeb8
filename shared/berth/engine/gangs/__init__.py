"""Places the members of a gang together, or none of them.

gang.py       what a gang asks for, and how many more members it needs
shapes.py     its waiting members, grouped into those that are alike
slots.py      how many members each node and domain could hold at most
domains.py    the levels of the network, and the order in which domains are tried
trial.py      one member at a time, through every filter, in a transaction
search.py     orders and nodes to try within one domain
eviction.py   the pods that would have to leave
deciding.py   the whole attempt
decisions.py  its result, as one decision for each member
"""
