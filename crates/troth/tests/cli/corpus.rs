//! The second front end, on a real workflow-server corpus and on small ones.
