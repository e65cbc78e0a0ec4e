"""The child process that looks at the GPUs. The agent imports none of it, and `survey.py` has the shape of its reply.

Its memory counts as the agent's, and it reads hundreds of files at each look. So it imports little, and no pathlib.
"""
