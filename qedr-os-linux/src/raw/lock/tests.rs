use super::*;

fn both_kinds() -> [Threading; 2] {
    // SAFETY: in each test, only one thread locks a queue that is not shared.
    [Threading::SHARED, unsafe { Threading::single() }]
}

#[cfg(not(loom))]
#[test]
fn visitors_exclude_the_owner_and_each_other() {
    const VISITS: u64 = 500;

    /// Adds one, slowly enough that a second thread inside would lose the update.
    fn bump(count: &mut u64) {
        let seen = std::hint::black_box(*count);
        std::hint::spin_loop();
        *count = seen + 1;
    }

    for threading in both_kinds() {
        let lock = Lock::new(0, threading);
        let mut own = 0;
        std::thread::scope(|scope| {
            let visit = || (0..VISITS).for_each(|_| lock.visit(bump).unwrap());
            let visitors = [(); 2].map(|()| scope.spawn(visit));
            while !visitors.iter().all(|visitor| visitor.is_finished()) {
                bump(&mut lock.lock());
                own += 1;
                std::hint::spin_loop();
            }
        });
        assert_eq!(*lock.lock(), own + 2 * VISITS);
    }
}

/// Loom fails a test if two threads reach the count with nothing to order them.
#[cfg(loom)]
mod interleavings {
    use std::sync::Arc;

    use loom::cell::Cell;
    use loom::thread;

    use super::*;

    type Counter = Lock<Cell<u32>>;
    /// Says whether it has counted.
    type Action = fn(&Counter) -> bool;

    fn bump(count: &mut Cell<u32>) -> bool {
        count.set(count.get() + 1);
        true
    }

    const LOCK: Action = |lock| bump(&mut lock.lock());
    const TRY_LOCK: Action = |lock| lock.try_lock().is_some_and(|mut count| bump(&mut count));
    const VISIT: Action = |lock| lock.visit(bump).unwrap();

    fn race(threading: Threading, own: &'static [Action], other: Action) {
        loom::model(move || {
            let lock = Arc::new(Lock::new(Cell::new(0), threading));
            let theirs = Arc::clone(&lock);
            let other = thread::spawn(move || other(&theirs));
            let counted = own.iter().filter(|action| action(&lock)).count() as u32;
            let counted = counted + u32::from(other.join().unwrap());
            assert_eq!(lock.lock().get(), counted);
        });
    }

    #[test]
    fn two_users_of_a_shared_lock_take_turns() {
        race(Threading::SHARED, &[LOCK, TRY_LOCK], LOCK);
        race(Threading::SHARED, &[TRY_LOCK, LOCK], TRY_LOCK);
    }

    #[test]
    fn a_visitor_takes_turns_with_the_owner_and_with_another() {
        for threading in both_kinds() {
            race(threading, &[LOCK, TRY_LOCK], VISIT);
            race(threading, &[TRY_LOCK, LOCK], VISIT);
            race(threading, &[VISIT, LOCK], VISIT);
        }
    }
}
