//! Turning an image file into one that every provider accepts.

use std::fs::File;
use std::io::{self, Cursor, Read};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::{DynamicImage, ImageFormat, ImageResult};

use crate::protocol::{Image, ToolResult};

/// Anthropic's limit once a request holds many images, and the strictest of the vendors'.
const LONGEST_SIDE: u32 = 2000;
/// Every later request carries the image again, so it is kept well under the vendors' 5 MB.
const LARGEST_SENT: usize = 1 << 20;
const LARGEST_FILE: u64 = 64 << 20;

pub fn format(start: &[u8]) -> Option<ImageFormat> {
    image::guess_format(start).ok().filter(ImageFormat::reading_enabled)
}

pub fn read(mut file: File) -> io::Result<ToolResult> {
    if file.metadata()?.len() > LARGEST_FILE {
        return Err(io::Error::other("the image is over 64 MB; make a smaller copy"));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    of_bytes(bytes)
}

/// Decodes it in full, because one broken image in the history would fail every request after it.
pub fn of_bytes(bytes: Vec<u8>) -> io::Result<ToolResult> {
    let format = format(&bytes).ok_or(io::Error::other("it is not a PNG, JPEG, GIF or WebP"))?;
    let broken = |error| io::Error::other(format!("the image cannot be decoded ({error})"));
    let picture = image::load_from_memory_with_format(&bytes, format).map_err(broken)?;
    let mut text = format!("[image, {}x{}", picture.width(), picture.height());
    let fits = picture.width().max(picture.height()) <= LONGEST_SIDE && bytes.len() <= LARGEST_SENT;
    // OpenAI refuses animated GIFs.
    let (bytes, format) = if fits && format != ImageFormat::Gif {
        (bytes, format)
    } else {
        let picture = match picture.width().max(picture.height()) > LONGEST_SIDE {
            true => picture.thumbnail(LONGEST_SIDE, LONGEST_SIDE),
            false => picture,
        };
        text.push_str(&format!(", shown at {}x{}", picture.width(), picture.height()));
        compress(&picture, format).map_err(broken)?
    };
    let image = Image { media_type: format.to_mime_type().into(), base64: STANDARD.encode(bytes) };
    Ok(ToolResult { text: text + "]", image: Some(image), ..ToolResult::default() })
}

/// PNG keeps the text in a screenshot sharp, so JPEG is only for what PNG cannot make small.
fn compress(picture: &DynamicImage, source: ImageFormat) -> ImageResult<(Vec<u8>, ImageFormat)> {
    let encode = |picture: DynamicImage, format| {
        let mut bytes = Cursor::new(Vec::new());
        picture.write_to(&mut bytes, format).map(|()| (bytes.into_inner(), format))
    };
    if source != ImageFormat::Jpeg {
        let png = encode(picture.to_rgba8().into(), ImageFormat::Png)?;
        if png.0.len() <= LARGEST_SENT {
            return Ok(png);
        }
    }
    encode(picture.to_rgb8().into(), ImageFormat::Jpeg)
}
