"""The plain HTTP protocols that game translators speak: Sugoi, XUnity, LibreTranslate and DeepLX."""
