//! Direct packet mode. The checker compares each burst with its WQE.

use qedr_os_bare::Connection;
use qedr_os_bare::ring::{Dpm, Operation, Payload, SendRequest};
use qedr_testbed::{Endpoint, Testbed};

use crate::{Outcome, PAGE, drain, ping, plain_testbed, post, post_sges, receive, testbed};

fn bursts(testbed: &Testbed) -> u64 {
    testbed.hosts()[0].counters().dpm_bursts
}

#[test]
fn enhanced_mode_carries_every_inline_length() -> Outcome {
    for always_acknowledge in [true, false] {
        let dpm = Dpm::OFF.with_enhanced(256, always_acknowledge);
        let testbed = testbed(64, |settings| settings.dpm = dpm);
        let devices = testbed.open()?;
        let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |qp| qp.inline_bytes = 256)?;
        let target = far.region.remote(0);
        let operations = [
            (Operation::send(), true),
            (Operation::send_with_immediate(7), true),
            (Operation::write(target), false),
            (Operation::write_with_immediate(target, 7), true),
        ];
        let mut id = 0;
        for length in 0..=256 {
            for (operation, takes_receive) in operations {
                id += 1;
                if takes_receive {
                    receive(&mut far, id, 0, 256)?;
                }
                let bytes: Vec<u8> = (0..length).map(|at| Endpoint::pattern(id, at)).collect();
                let request = SendRequest::new(id, operation, Payload::Inline(&bytes));
                post(&mut near, request.signaled(true).solicited(length % 2 == 0))?;
                testbed.run()?;
                near.completion(id)?;
                if takes_receive {
                    assert_eq!(far.completion(id)?.length() as usize, length);
                }
                far.verify(0, length, id)?;
            }
        }
        assert_eq!(bursts(&testbed), id);
    }
    Ok(())
}

#[test]
fn legacy_mode_carries_every_sge_count_up_to_its_limit() -> Outcome {
    let testbed = testbed(64, |settings| settings.dpm = Dpm::OFF.with_legacy(8192));
    let devices = testbed.open()?;
    let [mut near, far] = Endpoint::pair(&devices, 3 * PAGE, |qp| qp.send_sges = 4)?;
    // Enough rounds for WQEs to cross the ring's end at several places.
    for id in 0..400 {
        let (count, each) = (id as usize % 5, [1, 100, 2048, 2049][id as usize % 4]);
        let sges: Vec<_> = (0..count)
            .map(|i| near.region.sge((i * each) as u64, each as u32))
            .collect();
        near.fill(0, count * each, id)?;
        let before = bursts(&testbed);
        post_sges(&mut near, id, Operation::write(far.region.remote(0)), &sges)?;
        testbed.run()?;
        near.completion(id)?;
        far.verify(0, count * each, id)?;
        assert_eq!(bursts(&testbed) - before, u64::from(count * each <= 8192));
    }
    Ok(())
}

#[test]
fn only_an_idle_queue_pushes() -> Outcome {
    let testbed = plain_testbed();
    let devices = testbed.open()?;
    let [mut near, mut far] = Endpoint::pair(&devices, PAGE, |_| {})?;
    for id in 0..3 {
        receive(&mut far, id, 0, 1)?;
        ping(&mut near, id)?;
    }
    testbed.run()?;
    assert_eq!((bursts(&testbed), drain(&mut near).len()), (1, 3));
    Ok(())
}

#[test]
fn a_connection_to_the_port_itself_takes_no_enhanced_push() -> Outcome {
    let testbed = plain_testbed();
    let [device, _] = &testbed.open()?;
    let mut end = Endpoint::new(device, PAGE, |_| {})?;
    let address = testbed.hosts()[0].address();
    end.qp
        .connect(&Connection::new(address, address, end.qp.number()))?;
    let bytes = [0, 1, 2].map(|at| Endpoint::pattern(1, at));
    let write = Operation::write(end.region.remote(0));
    post(
        &mut end,
        SendRequest::new(1, write, Payload::Inline(&bytes)).signaled(true),
    )?;
    testbed.run()?;
    end.completion(1)?;
    assert_eq!(bursts(&testbed), 0);
    end.verify(0, bytes.len(), 1)
}
