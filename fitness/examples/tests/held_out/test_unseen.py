import unittest

from durations import to_seconds


class Unseen(unittest.TestCase):
    def test_other_durations(self):
        for text, seconds in {"7s": 7, "12m5s": 725, "3h": 10800, "2h4m6s": 7446}.items():
            self.assertEqual(to_seconds(text), seconds)

    def test_other_nonsense(self):
        for text in ("h", "5x", "1m later"):
            self.assertRaises(ValueError, to_seconds, text)
