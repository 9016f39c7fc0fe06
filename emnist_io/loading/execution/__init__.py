"""How batches of indices become batches of data: on threads or in worker processes, within a memory budget."""
