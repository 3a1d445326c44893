//! Sending, receiving and polling and nothing else, to be measured.

#![no_std]
#![no_main]

use core::hint::black_box;

use qedr_images::{OpaqueCard, any};
use qedr_os_bare::ring::Completion;
use qedr_os_bare::{Cq, Qp};

#[unsafe(no_mangle)]
extern "C" fn image_main() {
    // SAFETY: the image never runs.
    unsafe {
        let (qp, cq) = any::<(&mut Qp<'_, OpaqueCard>, &mut Cq<'_, OpaqueCard>)>();
        black_box(&qp.post_send(any()));
        black_box(&qp.post_receive(any(), any()));
        black_box(&cq.poll(any(), any::<fn(Completion)>()));
    }
}
