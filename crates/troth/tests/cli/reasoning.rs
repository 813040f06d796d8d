//! What the checker concludes of guards and types, beside what is true of them.
