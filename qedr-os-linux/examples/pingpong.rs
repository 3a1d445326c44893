//! Bounces messages between two hosts. The server echoes each, and the client checks every byte.
//!
//! Either side may be rdma-core's `ibv_rc_pingpong -g INDEX`, whose handshake this speaks.

mod common;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use clap::Parser;
use common::{Link, PATIENCE};
use qedr_os_linux::{Buffer, Completion, Cq, Endpoint, Operation, Qp, Request, Route};

/// A LID, a queue pair's number, a sequence number and a GID, as a C string.
const GREETING_SIZE: usize = "0000:000000:000000:00000000000000000000000000000000\0".len();
const FAREWELL: [u8; 5] = *b"done\0";

/// Bounce messages between two hosts
#[derive(Parser)]
struct Options {
    /// Bytes in each message
    #[arg(short, long, default_value_t = 4096)]
    size: usize,
    /// Round trips
    #[arg(short = 'n', long, default_value_t = 1000)]
    rounds: u32,
    /// Sleep until each completion, in place of polling
    #[arg(short, long)]
    events: bool,
    #[command(flatten)]
    link: Link,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (context, route) = options.link.open()?;
    let (pd, cq) = (context.create_pd()?, context.create_cq(4)?);
    let qp = pd.qp(&cq).send_depth(2).receive_depth(1).create()?;
    let mut player = Player {
        qp,
        cq,
        events: options.events,
        spare: pd.buffers(3, options.size)?,
        sending: 0,
    };
    player.listen()?;
    let is_server = options.link.is_server();
    shake_hands(&mut options.link.meet()?, &mut player.qp, &route, is_server)?;

    let (start, mut checksum) = (Instant::now(), crc32fast::Hasher::new());
    for round in 0..options.rounds {
        let pattern = || (0..options.size).map(move |offset| (offset % 251 + round as usize) as u8);
        if !is_server {
            let mut ping = player.spare()?;
            ping.set_len(options.size)?;
            ping.iter_mut()
                .zip(pattern())
                .for_each(|(byte, value)| *byte = value);
            player.send(ping)?;
        }
        let message = player.next_message()?;
        checksum.update(&message);
        player.listen()?;
        if is_server {
            player.send(message)?;
        } else {
            ensure!(
                message.iter().copied().eq(pattern()),
                "the echo of round {round} differs"
            );
            player.spare.push(message);
        }
    }
    player.finish()?;

    let Options { rounds, size, .. } = options;
    let each = start.elapsed() / rounds.max(1);
    println!(
        "{rounds} rounds of {size} bytes, {each:.1?} each, CRC-32 {:08x}",
        checksum.finalize()
    );
    Ok(())
}

struct Player {
    qp: Qp,
    cq: Cq,
    events: bool,
    spare: Vec<Buffer>,
    /// Sends that have not completed.
    sending: u32,
}

impl Player {
    fn spare(&mut self) -> Result<Buffer> {
        self.spare
            .pop()
            .context("the peer has left two messages unacknowledged")
    }

    fn listen(&mut self) -> Result<()> {
        let buffer = self.spare()?;
        Ok(self.qp.receive(0, buffer)?)
    }

    fn send(&mut self, message: Buffer) -> Result<()> {
        self.sending += 1;
        Ok(self.qp.post(Request::new(0, Operation::send(), message))?)
    }

    /// Waits for a message, and for the last send to complete.
    fn next_message(&mut self) -> Result<Buffer> {
        let mut message = None;
        loop {
            message = self.step()?.or(message);
            if let Some(message) = message.take_if(|_| self.sending == 0) {
                return Ok(message);
            }
        }
    }

    fn finish(&mut self) -> Result<()> {
        while self.sending > 0 {
            self.step()?;
        }
        Ok(())
    }

    /// Takes one completion, and returns its message if it has one.
    fn step(&mut self) -> Result<Option<Buffer>> {
        let mut completion = self.next_completion()?;
        completion.result()?;
        if completion.opcode().is_receive() {
            return Ok(completion.take_buffer());
        }
        self.sending -= 1;
        self.spare.extend(completion.into_buffers());
        Ok(None)
    }

    fn next_completion(&mut self) -> Result<Completion> {
        if self.events {
            return Ok(self.cq.wait(PATIENCE)?);
        }
        let start = Instant::now();
        loop {
            if let Some(completion) = self.cq.poll()? {
                return Ok(completion);
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "the peer was silent for {PATIENCE:?}"
            );
            // A software card needs a processor too.
            std::thread::yield_now();
        }
    }
}

/// The server connects before it answers, so the client may send as soon as it has the answer.
fn shake_hands(stream: &mut TcpStream, qp: &mut Qp, route: &Route, is_server: bool) -> Result<()> {
    let Endpoint {
        gid,
        qp_number,
        first_psn,
        ..
    } = qp.endpoint(route);
    let ours = format!(
        "0000:{qp_number:06x}:{first_psn:06x}:{:032x}\0",
        gid.to_bits()
    );
    if !is_server {
        stream.write_all(ours.as_bytes())?;
    }
    let mut theirs = [0; GREETING_SIZE];
    stream
        .read_exact(&mut theirs)
        .context("the peer sent no address")?;
    let peer = parse_greeting(&theirs)
        .with_context(|| format!("\"{}\" is not an address", theirs.escape_ascii()))?;
    ensure!(
        !peer.gid.is_unspecified(),
        "the peer has no GID: give it -g"
    );
    qp.connect(route, &peer)?;
    if is_server {
        stream.write_all(ours.as_bytes())?;
        stream
            .read_exact(&mut [0; FAREWELL.len()])
            .context("the peer did not confirm")
    } else {
        Ok(stream.write_all(&FAREWELL)?)
    }
}

fn parse_greeting(greeting: &[u8]) -> Option<Endpoint> {
    let fields: Vec<_> = str::from_utf8(greeting)
        .ok()?
        .strip_suffix('\0')?
        .split(':')
        .collect();
    let [_lid, qp_number, first_psn, gid] = fields[..] else {
        return None;
    };
    let number = |text| u32::from_str_radix(text, 16).ok();
    Some(Endpoint::new(
        u128::from_str_radix(gid, 16).ok()?.into(),
        number(qp_number)?,
        number(first_psn)?,
    ))
}
