//! The images in conversations, each once, as every model protocol takes them: in base64.

use super::Store;
use crate::protocol::{Error, Image, Result};
use base64::Engine;
use imagesize::ImageType;
use sha2::{Digest, Sha256};

/// The strictest provider's limits. An image that one refuses would spoil every later request of its conversation.
const LARGEST: usize = 3_750_000;
const WIDEST: usize = 8000;

impl Store {
    pub fn add_image(&self, name: &str, bytes: &[u8]) -> Result<Image> {
        let media_type = match imagesize::image_type(bytes) {
            Ok(ImageType::Png) => "image/png",
            Ok(ImageType::Jpeg) => "image/jpeg",
            Ok(ImageType::Gif) => "image/gif",
            Ok(ImageType::Webp) => "image/webp",
            _ => return Err(Error::new("it is no PNG, JPEG, GIF or WebP image")),
        };
        let size = imagesize::blob_size(bytes).map_err(|_| Error::new("the image is damaged"))?;
        if bytes.len() > LARGEST || size.width.max(size.height) > WIDEST {
            return Err(Error::new("the image is over 3.75 MB, or 8,000 pixels a side").hint("Scale it down."));
        }
        let (digest, text) = (hex::encode(Sha256::digest(bytes)), base64::prelude::BASE64_STANDARD.encode(bytes));
        self.execute("INSERT OR IGNORE INTO images VALUES (?, ?)", [&digest, &text])?;
        Ok(Image { name: name.into(), media_type: media_type.into(), digest })
    }

    pub fn image(&self, image: &Image) -> Result<Option<String>> {
        Ok(self.query("SELECT base64 FROM images WHERE digest = ?", [&image.digest], |row| row.get(0))?.pop())
    }
}
