"""The parts of `test_combinations.py`. They know the engine only as a user does.

workflows  draws the files from a table of features, and notes in a `Plan` what they should do
history    draws faults and a person's moves, and plays them until the work is done
entries    starts and continues the work by `flow run`, Python, a batch, a server or an evaluation
checks     holds the effects log, the bill and the traces against the plan
model, tools, world  are the stand-in, the workflows' tools, and the folder with its processes
"""
