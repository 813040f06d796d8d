#![cfg(test)]

use troth_sys::lock::Locks;

#[test]
fn deleting_the_lock_file_frees_no_lock() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Locks::open(folder.path(), "lock").unwrap();
    let first = open();
    let held = first.try_take(7).unwrap();
    assert!(held.is_some() && first.try_take(7).unwrap().is_none());
    std::fs::remove_file(folder.path().join("lock")).unwrap();

    let second = open();
    assert!(second.is_held(7).unwrap() && second.try_take(7).unwrap().is_none());
    assert!(second.try_take(8).unwrap().is_some());
    drop(held);
    assert!(second.try_take(7).unwrap().is_some());
}
