"""The built-in agents' arithmetic without torch's dispatch, autograd and allocation.

The torch agents stay the definition: they own the parameters, which the code here updates in place.
Arrays here hold one sample in each column, so every loop runs along the batch.
"""
