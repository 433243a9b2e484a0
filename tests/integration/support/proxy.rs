//! Stands between the product and an RTSP camera on loopback, and injects faults.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Edits an RTP packet, and says whether to pass it on.
type Rewrite = Box<dyn FnMut(&mut [u8]) -> bool + Send>;

/// Edits a request, or answers it with a status and headers in the camera's place. It may take its time.
type OnRequest = Arc<dyn Fn(&mut String) -> Option<String> + Send + Sync>;
/// Gives the RTP packets to send in place of one, numbered as it likes.
type OnPacket = Box<dyn FnMut(Vec<u8>) -> Vec<Vec<u8>> + Send>;

#[derive(Default)]
pub struct Faults {
    /// New connections are accepted and never answered.
    pub mute: bool,
    /// PAUSE and TEARDOWN get no answer.
    pub ignore_teardown: bool,
    /// Each connection is closed after this many RTP packets.
    pub close_after: Option<usize>,
    pub rewrite: Option<Rewrite>,
    /// A connection is closed unless it begins with OPTIONS, which leaves `rtspsrc` as the only client that plays.
    pub needs_options: bool,
    /// A connection is closed when it has gone this long without a GET_PARAMETER.
    pub session_timeout: Option<Duration>,
    on_request: Option<OnRequest>,
    on_answer: Option<fn(&str) -> String>,
    on_packet: Option<OnPacket>,
    /// Connections numbered below this pass nothing more, and stay open.
    frozen_below: usize,
    in_mid_packet: bool,
    clients: Vec<Option<TcpStream>>,
    requests: Vec<String>,
    closed: bool,
}

pub struct Proxy {
    pub url: String,
    pub faults: Arc<Mutex<Faults>>,
    address: SocketAddr,
}

impl Proxy {
    pub fn to(camera_port: u16) -> Self {
        Self::listening_on("127.0.0.1", camera_port)
    }

    /// The camera listens on `host` too.
    pub fn listening_on(host: &'static str, camera_port: u16) -> Self {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let proxy = Self { url: format!("rtsp://{address}/cam"), faults: Arc::default(), address };
        let faults = proxy.faults.clone();
        std::thread::spawn(move || {
            for (number, client) in listener.incoming().flatten().enumerate().take_while(|_| !faults.lock().closed) {
                faults.lock().clients.push(client.try_clone().ok());
                if faults.lock().mute {
                    continue;
                }
                let camera = TcpStream::connect((host, camera_port)).unwrap();
                [&client, &camera].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
                let link = Arc::new(Link {
                    number,
                    client,
                    camera,
                    faults: faults.clone(),
                    kept_alive: Instant::now().into(),
                });
                let back = link.clone();
                std::thread::spawn(move || link.pass_requests());
                std::thread::spawn(move || back.pass_answers());
            }
        });
        proxy
    }

    pub fn rewrite(&self, edit: impl FnMut(&mut [u8]) -> bool + Send + 'static) {
        self.faults.lock().rewrite = Some(Box::new(edit));
    }

    pub fn on_request(&self, hook: impl Fn(&mut String) -> Option<String> + Send + Sync + 'static) {
        self.faults.lock().on_request = Some(Arc::new(hook));
    }

    /// Edits the head and the body of each answer, one after the other.
    pub fn on_answer(&self, edit: fn(&str) -> String) {
        self.faults.lock().on_answer = Some(edit);
    }

    pub fn on_packet(&self, hook: impl FnMut(Vec<u8>) -> Vec<Vec<u8>> + Send + 'static) {
        self.faults.lock().on_packet = Some(Box::new(hook));
    }

    /// The open connections fall silent for good.
    pub fn freeze(&self, in_mid_packet: bool) {
        let mut faults = self.faults.lock();
        (faults.frozen_below, faults.in_mid_packet) = (faults.clients.len(), in_mid_packet);
    }

    pub fn hang_up(&self) {
        for client in self.faults.lock().clients.iter_mut().filter_map(Option::take) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }

    pub fn connections(&self) -> usize {
        self.faults.lock().clients.len()
    }

    pub fn requests_with(&self, text: &str) -> usize {
        self.faults.lock().requests.iter().filter(|request| request.contains(text)).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.faults.lock().closed = true;
        self.hang_up();
        let _ = TcpStream::connect(self.address);
    }
}

struct Link {
    number: usize,
    client: TcpStream,
    camera: TcpStream,
    faults: Arc<Mutex<Faults>>,
    kept_alive: Mutex<Instant>,
}

impl Link {
    fn pass_requests(&self) {
        let mut reader = BufReader::new(&self.client);
        let mut is_first = true;
        while let Some(mut message) = next_message(&mut reader) {
            let mut text = String::from_utf8_lossy(&message).into_owned();
            let mut faults = self.faults.lock();
            if std::mem::take(&mut is_first) && faults.needs_options && !text.starts_with("OPTIONS") {
                break;
            }
            let ignored = faults.ignore_teardown && (text.starts_with("TEARDOWN") || text.starts_with("PAUSE"));
            let passes = !ignored && self.number >= faults.frozen_below;
            faults.requests.push(text.clone());
            let hook = faults.on_request.clone().filter(|_| message[0] != b'$');
            drop(faults);
            if text.starts_with("GET_PARAMETER") {
                *self.kept_alive.lock() = Instant::now();
            }
            if let Some(hook) = hook {
                if let Some(answer) = hook(&mut text) {
                    let number = text.lines().find(|line| line.starts_with("CSeq")).unwrap_or_default();
                    let _ = (&self.client).write_all(format!("RTSP/1.0 {answer}\r\n{number}\r\n\r\n").as_bytes());
                    continue;
                }
                message = text.into_bytes();
            }
            if passes && (&self.camera).write_all(&message).is_err() {
                break;
            }
        }
        self.close();
    }

    fn pass_answers(&self) {
        let mut reader = BufReader::new(&self.camera);
        let (mut passed, mut withheld, mut frozen) = (0, 0u16, false);
        while let Some(mut message) = next_message(&mut reader) {
            let mut faults = self.faults.lock();
            if self.number < faults.frozen_below {
                message.truncate(if faults.in_mid_packet && !frozen { message.len() / 2 } else { 0 });
                frozen = true;
            } else if message.starts_with(b"$\0") {
                let has_expired = faults.session_timeout.is_some_and(|limit| self.kept_alive.lock().elapsed() > limit);
                if faults.close_after == Some(passed) || has_expired {
                    break;
                }
                let packet = &mut message[4..];
                if faults.rewrite.as_mut().is_some_and(|edit| !edit(packet)) {
                    withheld += 1;
                    continue;
                }
                // As if the camera had never sent the packets that were withheld.
                let sequence = u16::from_be_bytes([packet[2], packet[3]]).wrapping_sub(withheld);
                packet[2..4].copy_from_slice(&sequence.to_be_bytes());
                passed += 1;
                if let Some(hook) = &mut faults.on_packet {
                    let framed =
                        |packet: Vec<u8>| [&b"$\0"[..], &(packet.len() as u16).to_be_bytes(), &packet].concat();
                    message = hook(message[4..].to_vec()).into_iter().flat_map(framed).collect();
                }
            } else if let Some(edit) = faults.on_answer.filter(|_| message[0] != b'$') {
                message = edited_answer(&String::from_utf8_lossy(&message), edit).into_bytes();
            }
            drop(faults);
            if (&self.client).write_all(&message).is_err() {
                break;
            }
        }
        if !frozen {
            self.close();
        }
    }

    fn close(&self) {
        self.faults.lock().clients[self.number] = None;
        let _ = (self.client.shutdown(Shutdown::Both), self.camera.shutdown(Shutdown::Both));
    }
}

fn edited_answer(answer: &str, edit: fn(&str) -> String) -> String {
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let edited = if body.is_empty() { String::new() } else { edit(body) };
    let [old, new] = [body, &edited].map(|body| format!("Content-Length: {}", body.len()));
    format!("{}\r\n\r\n{edited}", edit(head).replace(&old, &new))
}

/// One RTSP message or one interleaved packet.
fn next_message(reader: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut message = vec![0; 4];
    reader.read_exact(&mut message).ok()?;
    let length = if message[0] == b'$' {
        u16::from_be_bytes([message[2], message[3]]).into()
    } else {
        while !message.ends_with(b"\r\n\r\n") {
            reader.read_until(b'\n', &mut message).ok().filter(|count| *count > 0)?;
        }
        let head = String::from_utf8_lossy(&message);
        head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok()).unwrap_or(0)
    };
    reader.take(length).read_to_end(&mut message).ok().filter(|count| *count as u64 == length)?;
    Some(message)
}
