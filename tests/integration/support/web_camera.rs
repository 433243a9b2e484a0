//! A web server on loopback that answers as a test tells it to, byte for byte.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

pub struct WebCamera {
    pub url: String,
    /// The head of each.
    pub requests: Arc<Mutex<Vec<String>>>,
    port: u16,
    closed: Arc<AtomicBool>,
}

impl WebCamera {
    /// `answer` gets a request's head and its number. The connection closes when it returns.
    pub fn start(answer: impl Fn(&str, usize, &mut TcpStream) -> std::io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let camera = Self {
            url: format!("http://127.0.0.1:{port}/cam"),
            requests: Arc::default(),
            port,
            closed: Arc::default(),
        };
        let (answer, requests, closed) = (Arc::new(answer), camera.requests.clone(), camera.closed.clone());
        std::thread::spawn(move || {
            for (number, mut client) in listener.incoming().flatten().take_while(|_| !closed.load(Relaxed)).enumerate()
            {
                let (answer, requests) = (answer.clone(), requests.clone());
                std::thread::spawn(move || {
                    let lines =
                        BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                    let head = lines.collect::<Vec<_>>().join("\n");
                    requests.lock().push(head.clone());
                    answer(&head, number, &mut client)
                });
            }
        });
        camera
    }

    /// Sends `head`, and then a part every 40 ms.
    pub fn streaming(head: &'static str, part: impl Fn(usize) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::start(move |_, _, client| {
            client.write_all(head.as_bytes())?;
            (0..).try_for_each(|index| {
                std::thread::sleep(Duration::from_millis(40));
                client.write_all(&part(index))
            })
        })
    }
}

impl Drop for WebCamera {
    fn drop(&mut self) {
        self.closed.store(true, Relaxed);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// A whole answer.
pub fn send(client: &mut TcpStream, status_and_headers: &str, body: &[u8]) -> std::io::Result<()> {
    let head = format!("HTTP/1.1 {status_and_headers}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    client.write_all(&[head.as_bytes(), body].concat())
}

/// Orange, with noise in the top rows so that most of its bytes are pixels.
pub fn jpeg() -> Vec<u8> {
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(1), std::io::Cursor::new(Vec::new()));
    let pixel = |_, y| if y < 48 { [random.u8(..); 3] } else { super::camera::ORANGE }.into();
    image::RgbImage::from_fn(160, 120, pixel).write_to(&mut bytes, image::ImageFormat::Jpeg).unwrap();
    bytes.into_inner()
}
