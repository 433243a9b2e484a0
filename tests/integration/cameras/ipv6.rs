//! UDP from a camera that is reached over IPv6.

use std::net::UdpSocket;

use crate::support::camera::*;
use crate::support::process::{finish, json_lines};
use crate::support::proxy::Proxy;

#[test]
fn it_plays_whatever_its_description_names_and_falls_back_to_tcp_when_udp_gives_nothing() {
    let camera = RtspCamera::listening_on("::1", &video(10, H264), Access::default());
    side_by_side([false, true], |is_udp_blocked| {
        let proxy = Proxy::listening_on("::1", camera.port);
        proxy.on_answer(|answer| {
            answer.replace("c=IN IP6 ::", "c=IN IP4 0.0.0.0").replace("\nt=0 0", "\nc=IN IP4 0.0.0.0\r\nt=0 0")
        });
        let unread = UdpSocket::bind("[::1]:0").unwrap();
        proxy.on_request(move |request| {
            let ports = request.split_once("client_port=").and_then(|(_, rest)| rest.split(['\r', ';']).next());
            if let Some(ports) = ports.filter(|_| is_udp_blocked) {
                *request = request.replace(ports, &format!("{0}-{0}", unread.local_addr().unwrap().port()));
            }
            None
        });
        let finished = finish(&["probe", &proxy.url, "--transport", "udp", "--duration", "1s", "--json"]);
        assert_eq!(json_lines(&finished.stdout)[0]["ok"], true, "{}", finished.stdout);
        let setups = ["client_port=", "RTP/AVP/TCP"].map(|transport| proxy.requests_with(transport));
        assert_eq!(setups, [1, is_udp_blocked.into()]);
    });
}
