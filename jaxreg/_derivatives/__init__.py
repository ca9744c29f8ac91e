"""How a penalised fit moves with its problem, whichever solver found it."""
