import unittest

from durations import to_seconds


class Units(unittest.TestCase):
    def test_seconds(self):
        self.assertEqual(to_seconds("90s"), 90)

    def test_minutes(self):
        self.assertEqual(to_seconds("5m"), 300)

    def test_hours_and_minutes(self):
        self.assertEqual(to_seconds("1h30m"), 5400)


class Nonsense(unittest.TestCase):
    def test_nothing(self):
        self.assertRaises(ValueError, to_seconds, "")

    def test_words(self):
        self.assertRaises(ValueError, to_seconds, "soon")
